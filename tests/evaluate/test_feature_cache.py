import os
from concurrent.futures import ThreadPoolExecutor

import torch

from aim_tune.evaluate.feature_cache import FeatureCache


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("AIM_TUNE_CACHE_GB", str(35_000 / 1e9))
    store = FeatureCache()
    for age, key in enumerate("abc"):
        store.put(key, {"x": torch.zeros(2500)})
        os.utime(store.folder / f"{key}.safetensors", (age, age))
    store.get("a")
    store.put("d", {"x": torch.zeros(2500)})
    assert [key for key in "abcd" if store.get(key)] == ["a", "c", "d"]
    assert store.folder.stat().st_mode & 0o077 == 0


def test_a_damaged_file_is_a_miss():
    store = FeatureCache()
    (store.folder / "a.safetensors").write_bytes(b"cut short")
    assert store.get("a") is None


def test_runs_that_write_and_evict_at_once_read_whole_entries_or_none(monkeypatch):
    monkeypatch.setenv("AIM_TUNE_CACHE_GB", str(200_000 / 1e9))

    def run(_):
        store, hits = FeatureCache(), 0
        for step in range(100):
            store.put(str(step % 9), {"x": torch.full((10_000,), float(step % 9))})
            if found := store.get(str(step % 9)):
                assert found["x"].tolist() == [step % 9] * 10_000
                hits += 1
        return hits

    with ThreadPoolExecutor(3) as pool:
        assert min(pool.map(run, range(3))) > 0


def test_eviction_spares_another_runs_draft_but_not_a_stale_one(monkeypatch):
    monkeypatch.setenv("AIM_TUNE_CACHE_GB", "0")
    store = FeatureCache()
    for name in (".fresh.part", ".stale.part"):
        (store.folder / name).write_bytes(b"x")
    os.utime(store.folder / ".stale.part", (0, 0))
    store.put("a", {"x": torch.zeros(1)})
    assert [path.name for path in store.folder.iterdir()] == [".fresh.part"]


def test_zeroed_bytes_anywhere_in_an_entry_are_noticed():
    store = FeatureCache()
    store.put("a", {"x": torch.full((64,), 1.1)})
    whole = (path := store.folder / "a.safetensors").read_bytes()
    for start in range(0, len(whole), 4):
        path.write_bytes(damaged := whole[:start] + bytes(4) + whole[start + 4 :])
        assert (store.get("a") is None) == (damaged != whole)


def test_a_cache_that_cannot_be_written_is_done_without(monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AIM_TUNE_CACHE", str(tmp_path / "file" / "cache"))
    store = FeatureCache()
    store.put("a", {"x": torch.ones(1)})
    assert store.get("a")["x"] == 1 and "Set AIM_TUNE_CACHE" in caplog.text
