from pathlib import Path

import arviz_base as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ebhb
from tests.report.cases import QUICK, doubled_schools


@pytest.fixture(scope="module")
def saved(labelled, tmp_path_factory):
    labelled.save(path := tmp_path_factory.mktemp("saved") / "report.nc")
    return path


def test_a_comparison_comes_back_the_same(labelled, saved):
    loaded = ebhb.load(saved)
    pd.testing.assert_frame_equal(loaded.table, labelled.table)
    pd.testing.assert_frame_equal(loaded.hyper_table, labelled.hyper_table)
    assert loaded.findings == labelled.findings and loaded.to_html() == labelled.to_html()
    xr.testing.assert_equal(
        xr.open_datatree(saved)["posterior"].dataset, labelled.hb.idata["posterior"].dataset
    )


@pytest.mark.parametrize("side", ["eb", "hb"])
def test_a_fit_comes_back_the_same_even_when_saved_again(labelled, side, tmp_path):
    fit, path = getattr(labelled, side), tmp_path / "fit.nc"
    fit.save(path)
    ebhb.load(path).save(path)
    loaded = ebhb.load(path)
    assert type(loaded) is type(fit) and repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    xr.testing.assert_equal(loaded.idata, fit.idata)
    assert ebhb.diagnose(loaded).findings == ebhb.diagnose(fit).findings
    between = abs(loaded.interval(0.93) - fit.interval(0.93)) / fit.sd
    assert between["theta"].max() < 0.01
    with pytest.raises(ebhb.ModelError, match="needs the model"):
        loaded.predict_new()


def test_arviz_opens_the_file(saved):
    import arviz

    assert "tau" in arviz.summary(arviz.from_netcdf(saved), kind="stats").index


def test_labels_of_other_kinds_survive(tmp_path):
    for labels in (pd.date_range("2020", periods=8), [(i, "a") for i in range(8)]):
        fit = ebhb.eb.fit(doubled_schools(labels))
        fit.save(tmp_path / "fit.nc")
        assert list(ebhb.load(tmp_path / "fit.nc").summary().index) == list(fit.summary().index)


def test_draws_too_many_to_save_are_left_out(monkeypatch, tmp_path):
    monkeypatch.setattr("ebhb.report.storage._MOST_DRAWN_VALUES", 15_000)
    fit = ebhb.hb.fit(doubled_schools(), **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = ebhb.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.hyper_draws, fit.hyper_draws)
    with pytest.raises(ebhb.ModelError, match="too many to save"):
        _ = loaded.idata


def test_an_interrupted_write_leaves_the_earlier_file(labelled, tmp_path, monkeypatch):
    def interrupted(self, path, **options):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    (path := tmp_path / "fit.nc").write_bytes(b"earlier")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        labelled.eb.save(path)
    assert path.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused_by_name(saved, tmp_path):
    (path := tmp_path / "other.nc").write_bytes(saved.read_bytes())
    with h5netcdf.File(path, "a") as file:
        file.attrs["ebhb_format_version"] = 2
    with pytest.raises(ebhb.DataError, match="format version 2"):
        ebhb.load(path)
    az.from_dict({"posterior": {"mu": np.zeros((1, 4))}}).to_netcdf(path)
    with pytest.raises(ebhb.DataError, match="not saved by ebhb"):
        ebhb.load(path)
    path.write_bytes(saved.read_bytes()[:5000])
    with pytest.raises(ebhb.DataError, match="not a readable"):
        ebhb.load(path)


def test_a_file_of_format_version_1_still_loads():
    """Eight schools, saved by ebhb 0.1.0. Keep this file as it is when the format changes."""
    report = ebhb.load(Path(__file__).with_name("format_1.nc"))
    assert float(report.eb.hyper["mu"]) == pytest.approx(7.68562, rel=1e-5)
    assert report.eb.at_boundary == ("tau",) and report.hb.diagnostics.ok
    assert "theta[H]" in repr(report) and report.to_html().count("<img") == 7
