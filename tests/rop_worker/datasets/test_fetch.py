import io
import tarfile
import time
import zipfile
from itertools import pairwise
from types import SimpleNamespace

import pytest

from rop_worker.datasets.download import figshare
from rop_worker.datasets.download.fetch import locked
from rop_worker.datasets.importers import archives
from rop_worker.datasets.manifest import read_manifest
from rop_worker.text.errors import UserError
from tests.support.figshare import FARFUM, OSTRAVA, ROP_VL, Figshare, farfum_table, rar5_of, zip_of


@pytest.fixture
def host(monkeypatch, tiny):
    monkeypatch.setattr(figshare, "PAUSE_SECONDS", 0)
    with Figshare(largest_page=5) as host:
        host.add_rop_vl({f"Normal/{n}_2024-01-31_L_1.jpg": tiny(n) for n in range(6)})
        yield host


@pytest.fixture
def fetch(data, host, tmp_path):
    return lambda *arguments: data("fetch", *arguments, "--api", host.api, "--out", tmp_path)


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_several_sets_end_in_one_split_manifest(fetch, host, tiny, tmp_path):
    licence = {"name": "CC BY-NC-ND 4.0\x1b", "url": "https://example.org/licence"}
    rars = {f"patient{n}.rar": rar5_of({f"patient{n}/u{n}.1.jpg": tiny(f"f{n}")}) for n in range(18)}
    for number, names in enumerate([list(rars)[:12], *([name] for name in list(rars)[12:])]):
        host.add_article(number, {name: rars[name] for name in names}, FARFUM, licence)
    table = farfum_table([(f"patient{n}", f"u{n}.1", [3] * 5, 3) for n in range(18)])
    host.add_article(50, {"Dataset_Labels.xlsx": table}, FARFUM)
    exam = zip_of({"001_F_GA41_BW2905_PA44_DG3_PF2_D1_S01_1.jpg": tiny("o")})
    host.add_article(60, {"images.zip": b"never wanted", "images_stack_without_captions.zip": exam}, OSTRAVA)
    host.add_article(61, None, OSTRAVA)
    output = fetch("rop-vl", "farfum", "ostrava")
    rows = read_manifest(tmp_path)
    assert [row.site for row in rows] == ["rop-vl"] * 6 + ["farfum"] * 18 + ["ostrava"]
    assert {row.fold for row in rows} == set(range(5))
    credit = (tmp_path / "CREDIT.txt").read_text()
    for text in ("Licence: CC BY-NC-ND 4.0? https://example.org/licence", f"Cite: Test set {ROP_VL} (2026)."):
        assert text in output and text in credit
    assert "Test set 6 " in credit and not list(tmp_path.glob(".*.d*"))

    host.requests.clear()
    assert "already in" in fetch("rop-vl", "farfum", "ostrava")
    assert (read_manifest(tmp_path), host.requests, (tmp_path / "CREDIT.txt").read_text()) == (rows, [], credit)


def test_a_dry_run_shows_the_licence_and_downloads_nothing(fetch, host, tmp_path):
    assert "Licence: CC BY 4.0" in fetch("rop-vl", "--dry-run")
    assert (host.ranges, list(tmp_path.iterdir())) == ([], [])


def test_requests_keep_their_pace_through_redirects(fetch, host, monkeypatch):
    monkeypatch.setattr(figshare, "PAUSE_SECONDS", 100)
    waits = []
    monkeypatch.setattr(figshare, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic))
    fetch("rop-vl")
    assert len(waits) == len(host.requests) == 3 and min(waits[1:]) > 50


@pytest.mark.parametrize("faults", [["cut"] * 8, ["cut", "whole"], [503, 429], ["corrupt"], ["cut", 416]])
def test_a_download_survives(fetch, host, tmp_path, faults):
    host.faults += faults
    fetch("rop-vl")
    assert (len(read_manifest(tmp_path)), host.faults) == (6, [])
    if len(faults) == 8:
        assert all(int(a[6:-1]) < int(b[6:-1]) for a, b in pairwise(host.ranges[1:]))


def test_a_broken_download_leaves_no_set_and_the_next_run_resumes(fetch, host, tmp_path):
    host.faults += ["cut", *[500] * 5]
    with pytest.raises(UserError, match=r"HTTP 500.*again to resume"):
        fetch("rop-vl")
    assert visible(tmp_path) == []
    host.requests.clear()
    fetch("rop-vl")
    assert host.ranges == [f"bytes={len(host.contents[0]) // 2}-"]
    assert visible(tmp_path) == ["CREDIT.txt", "manifest.csv", "rop-vl"]


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda host: host.faults.extend(["corrupt"] * 2), "wrong size or checksum"),
        (lambda host: host.faults.append(403), "HTTP 403"),
        (lambda host: host.articles.clear(), "HTTP 404"),
        (lambda host: host.articles[ROP_VL]["files"][0].pop("size"), "does not answer as figshare"),
        (lambda host: host.add_article(ROP_VL, None), "under embargo"),
        (lambda host: host.add_article(ROP_VL, {"ROP-VL.zip": b"PK"}), "damaged"),
        (lambda host: host.add_article(ROP_VL, {"../../ROP-VL.zip": zip_of({"a.txt": "x"})}), "holds no image"),
    ],
)
def test_a_failed_fetch_leaves_no_set(fetch, host, tmp_path, spoil, fault):
    spoil(host)
    with pytest.raises(UserError, match=fault):
        fetch("rop-vl")
    assert visible(tmp_path) == []


def test_two_fetches_do_not_share_a_folder(fetch, tmp_path):
    with locked(tmp_path), pytest.raises(UserError, match="another"):
        fetch("rop-vl")


def tar_with_link(kind):
    content = io.BytesIO()
    link = tarfile.TarInfo("link")
    link.type = kind
    link.linkname = "../beside"
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(link)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.zip", zip_of({"fine": "x", "../../beside": "x"}), "leads out"),
        ("a.rar", rar5_of({"..\\..\\beside": b"x"}), "leads out"),
        ("a.zip", zip_of({"C:/beside": "x"}), "leads out"),
        ("a.tar", tar_with_link(tarfile.SYMTYPE), "link"),
        ("a.tar", tar_with_link(tarfile.LNKTYPE), "link"),
        ("a.zip", zip_of({"zeros": bytes(10**6)}, zipfile.ZIP_DEFLATED), "100 times its size"),
        ("a.zip", zip_of({str(n): "" for n in range(6)}), "more than 5 files"),
        ("a.zip", zip_of({"b.zip": zip_of({"c.zip": zip_of({})})}), "two deep"),
        ("a.zip", zip_of({"a": "content"}).replace(b"content", b"CONTENT"), "damaged"),
        ("a.rar", rar5_of({"a": b"content" * 50})[:-100], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_leaves_nothing(tmp_path, monkeypatch, name, content, fault):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 0)
    monkeypatch.setattr(archives, "MAX_FILES", 5)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=fault):
        archives.unpack(tmp_path / name, tmp_path / "in" / "here")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [name, "in"]


def test_an_archive_of_archives_is_unpacked(tmp_path):
    (tmp_path / "all.zip").write_bytes(zip_of({"p.rar": rar5_of({"p/1.jpg": b"x"})}))
    archives.unpack(tmp_path / "all.zip", tmp_path / "all")
    assert (tmp_path / "all" / "p.rar" / "p" / "1.jpg").read_bytes() == b"x"
