# Times one R peer: Rscript peers.R PEER DATA.csv FORMULA FAMILY. Prints JSON.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
formula <- as.formula(arguments[3])
family <- arguments[4]
suppressMessages(library(if (peer == "glmmTMB") "glmmTMB" else "lme4", character.only = TRUE))
data <- read.csv(arguments[2])

fit <- switch(peer,
  lmer = function() lmer(formula, data, REML = FALSE),
  glmer = function() glmer(formula, data, family = family),
  glmer9 = function() glmer(formula, data, family = family, nAGQ = 9),
  glmmTMB = function() glmmTMB(formula, data, family = family)
)
time <- function() system.time(result <<- suppressWarnings(fit()))[["elapsed"]]
seconds <- time()
# A quick fit is timed again, once R has loaded and compiled what it needs.
if (seconds < 2) seconds <- median(replicate(3, time()))
cat(sprintf('{"seconds": %f, "log_marginal": %f, "version": "%s"}\n', seconds, logLik(result),
            packageVersion(if (peer == "glmmTMB") "glmmTMB" else "lme4")))
