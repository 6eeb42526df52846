"""`rop data`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.cli.progress import counting, progress_bar
from rop_worker.cli.research.extras import require_train_extra
from rop_worker.datasets.credit import read_credit
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import ManifestRow
from rop_worker.text.errors import UserError

if TYPE_CHECKING:
    from rop_worker.datasets.importers.source import ImportSource

app = typer.Typer(no_args_is_help=True, help="Fetch, import, check and split labelled sets.")


class PublicSet(StrEnum):
    """The sets that `rop data fetch` can download."""

    ROP_VL = "rop-vl"
    SHENZHEN = "shenzhen"
    FARFUM = "farfum"
    OSTRAVA = "ostrava"


class LayoutChoice(StrEnum):
    """The layouts that `rop data import` can read."""

    ROP_VL = "rop-vl"
    SHENZHEN = "shenzhen"
    FARFUM = "farfum"
    OSTRAVA = "ostrava"
    HVDROPDB = "hvdropdb"
    FOLDERS = "folders"
    DICOM = "dicom"
    COCO = "coco"
    READINGS = "readings"


class DateOrder(StrEnum):
    """How a sheet of grades writes a date such as 01/02/2026."""

    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


def _csv_file(path: Path) -> Path:
    if path.suffix.lower() != ".csv":
        raise typer.BadParameter("name a CSV file, such as study/manifest.csv")
    return path


Manifests = Annotated[list[Path], typer.Argument(metavar="MANIFEST...", help="Files, or folders with manifest.csv.")]
Out = Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, callback=_csv_file, help="The manifest to write.")]
Folds = Annotated[int, typer.Option(min=2, max=100, metavar="N", help="How many folds to deal the patients into.")]
HoldOut = Annotated[float, typer.Option(min=0, max=0.9, metavar="SHARE", help="The share to keep for testing.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The same seed gives the same split.")]


@app.command()
def fetch(
    sets: Annotated[list[PublicSet], typer.Argument(metavar="SET...", help=", ".join(PublicSet) + ".")],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the sets go.")] = Path("rop-sets"),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show licences and sizes, and stop.")] = False,
    folds: Folds = 5,
    hold_out: HoldOut = 0.0,
    seed: Seed = 0,
    api: Annotated[str, typer.Option(metavar="URL", help="A mirror's API.")] = "https://api.figshare.com/v2",
) -> None:
    """Download public sets, and make one manifest of them that is ready for training."""
    require_train_extra()
    from rop_worker.datasets.download import fetch as fetching
    from rop_worker.datasets.download.figshare import Figshare, open_client
    from rop_worker.datasets.importers.published import PUBLISHED
    from rop_worker.datasets.importers.source import open_source

    wanted = [PUBLISHED[name] for name in dict.fromkeys(sets)]
    notes = Notes()
    offers = []
    with _file_errors(), open_client() as client:
        host = Figshare(client, api)
        for published in wanted:
            if fetching.is_fetched(published, out) and not dry_run:
                print(f"{published.title} is already in {out / published.name}\n")
                continue
            with progress_bar(f"Asking for {published.name}", None):
                offer = fetching.look_up(host, published)
            offers.append(offer)
            print(f"{offer.credit(most_citations=3)}\nDownload: {offer.size / 10**6:,.1f} MB\n", flush=True)
            unchecked = [file.name for _, file in offer.files if not file.md5]
            if unchecked:
                notes.add("Downloads checked by size alone, because the host gives no checksum", *unchecked)
        if dry_run:
            return
        with fetching.locked(out):
            for offer in offers:
                with progress_bar(f"Downloading {offer.published.name}", offer.size, in_bytes=True) as show:
                    fetching.fetch(host, offer, out, show)
            rows = []
            for published in wanted:
                rows += published.read(open_source(out / published.name, out / "unpacked"), notes)
            credits = [read_credit(out / published.name) for published in wanted]
            _split_and_write(rows, out / "manifest.csv", notes, credits, folds, hold_out, seed)


@app.command("import")
def import_(
    layout: Annotated[LayoutChoice, typer.Argument(metavar="SET", help=", ".join(LayoutChoice) + ".")],
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A folder, an archive, or COCO's JSON. None for readings.")
    ] = None,
    out: Out = Path("manifest.csv"),
    grades: Annotated[Path | None, typer.Option(metavar="FILE", help="dicom: a CSV or XLSX sheet of grades.")] = None,
    dates: Annotated[DateOrder | None, typer.Option(help="dicom: how the sheet writes 01/02/2026.")] = None,
    patient: Annotated[
        str | None, typer.Option(metavar="REGEX", help="folders, coco: finds the patient in a file's name.")
    ] = None,
    blind: Annotated[
        bool, typer.Option("--blind", help="readings: only those signed blind, as they were first signed.")
    ] = False,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="The site of every image.")] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="The camera of every image.")] = None,
    folds: Folds = 5,
    hold_out: HoldOut = 0.0,
    seed: Seed = 0,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Make a manifest of a set on disk, or of the readings that have been signed here."""
    require_train_extra()
    from rop_worker.datasets.importers.source import open_source

    if path and layout is LayoutChoice.READINGS:
        raise UserError("readings come from --data-dir, and take no PATH")
    if path is None and layout is not LayoutChoice.READINGS:
        raise UserError("name the set's PATH")
    if (grades or dates) and layout is not LayoutChoice.DICOM:
        raise UserError("--grades and --dates are for `rop data import dicom`")
    if patient and layout not in (LayoutChoice.FOLDERS, LayoutChoice.COCO):
        raise UserError("--patient is for `rop data import folders` and `coco`")
    if blind and layout is not LayoutChoice.READINGS:
        raise UserError("--blind is for `rop data import readings`")
    if grades and grades.resolve() == out.resolve():
        raise UserError("--out would overwrite the sheet of grades")
    notes = Notes()
    with _file_errors():
        if path is None:
            rows = _read_signed_exams(config, data_dir, out.with_suffix(".images"), notes, only_blind=blind)
        elif layout is LayoutChoice.DICOM:
            rows = _read_dicom(open_source(path, out.parent / "unpacked"), grades, dates, notes)
        else:
            rows = _read_photographs(layout, open_source(path, out.parent / "unpacked"), patient, notes)
        rows = [replace(row, site=site or row.site, camera=camera or row.camera) for row in rows]
        own_credit = read_credit(path) if path else ""
        _split_and_write(rows, out, notes, [own_credit or _credit(layout)], folds, hold_out, seed)


@app.command()
def check(manifests: Manifests) -> None:
    """Find duplicates, contradictory labels, leaks and unreadable images. Exits with 1 on any but a plain duplicate."""
    require_train_extra()
    from rop_worker.datasets.collection import check_manifests, contents, read_manifests

    with _file_errors():
        sets = read_manifests(manifests)
        for path, rows in sets.items():
            print(f"{path}:", "\n".join(contents(rows)), flush=True)
        with counting("Comparing photographs", sum(map(len, sets.values()))) as advance:
            found = list(check_manifests(sets, advance))
    for remark in found:
        print(remark.text)
    faults = sum(remark.is_fault for remark in found)
    print(f"Faults: {faults}. Other duplicates: {len(found) - faults}.")
    if faults:
        raise typer.Exit(1)


@app.command()
def split(manifests: Manifests, out: Out, folds: Folds = 5, hold_out: HoldOut = 0.0, seed: Seed = 0) -> None:
    """Merge manifests and their duplicates, and deal the patients into stratified folds."""
    require_train_extra()
    from rop_worker.datasets.collection import merge_manifests, read_manifests

    notes = Notes()
    with _file_errors():
        sets = read_manifests(manifests)
        if out.resolve() in map(Path.resolve, sets):
            raise UserError("--out must be a new file: merged copies and unknown columns would be lost from this one")
        rows = merge_manifests(sets, notes)
        credits = [read_credit(path.parent) for path in sets]
        _split_and_write(rows, out, notes, credits, folds, hold_out, seed)


def _read_photographs(
    layout: LayoutChoice, source: ImportSource, patient: str | None, notes: Notes
) -> list[ManifestRow]:
    from rop_worker.datasets.importers import coco, folders, hvdropdb, published

    if layout is LayoutChoice.HVDROPDB:
        return hvdropdb.read_hvdropdb(source, notes)
    if layout is LayoutChoice.FOLDERS:
        return folders.read_folders(source, notes, patient)
    if layout is LayoutChoice.COCO:
        return coco.read_coco(source, notes, patient)
    return published.PUBLISHED[layout].read(source, notes)


def _read_dicom(source: ImportSource, sheet: Path | None, dates: DateOrder | None, notes: Notes) -> list[ManifestRow]:
    from rop_worker.datasets.importers import dicom, grades, join

    if sheet is None:
        return [frame.row for frame in dicom.read_export(source, notes)]
    day_first = None
    if dates is not None:
        day_first = dates is DateOrder.DAY_FIRST
    graded = grades.read_grades(sheet, day_first, notes)
    return join.join_grades(dicom.read_export(source, notes), graded, sheet, notes)


def _read_signed_exams(
    config: Path | None, data_dir: Path | None, folder: Path, notes: Notes, *, only_blind: bool
) -> list[ManifestRow]:
    from rop_worker.config.settings import load_settings
    from rop_worker.datasets.importers.reader_codes import site_key
    from rop_worker.datasets.importers.readings import Export, read_readings, signed_exams
    from rop_worker.ledger import open_ledger
    from rop_worker.ledger.storage.spool import Spool

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger:
        exams = signed_exams(ledger, only_blind=only_blind)
        export = Export(Spool(settings.data_dir), folder, site_key(settings.data_dir), notes, only_blind)
        with counting("Copying photographs", len(exams)) as advance:
            return read_readings(ledger, exams, export, advance)


def _credit(layout: LayoutChoice) -> str:
    from rop_worker.datasets.importers import hvdropdb, published

    if layout in published.PUBLISHED:
        return f"{published.PUBLISHED[layout].title}\nImported from a copy: its licence and citation are on figshare."
    return hvdropdb.CREDIT if layout is LayoutChoice.HVDROPDB else ""


def _split_and_write(
    rows: Sequence[ManifestRow], out: Path, notes: Notes, credits: Sequence[str], folds: int, hold_out: float, seed: int
) -> None:
    """Merge the rows' copies, deal the patients into folds, write the manifest, and print what it holds."""
    from rop_worker.datasets.assembly import distinct_rows, notes_file, save
    from rop_worker.datasets.collection import contents
    from rop_worker.datasets.similarity.same_eye import STEPS_PER_ROW, find_same_eye, join_same_eye
    from rop_worker.datasets.splits import split

    with counting("Comparing photographs", len(rows)) as advance:
        merged = distinct_rows(rows, out, notes, advance)
    with counting("Comparing vessels", STEPS_PER_ROW * len(merged)) as advance:
        pairs = find_same_eye(merged, advance)
    for one, other in pairs:
        case = f"{merged[one].image} and {merged[other].image}"
        notes.add("Pairs of photographs that show one eye under two patients, who were kept together", case)
    dealt = split(join_same_eye(merged, pairs), folds=folds, hold_out=hold_out, seed=seed)
    for before, row in zip(merged, dealt, strict=True):
        if row.held_out and not before.held_out and not hold_out:
            notes.add("Images now held out, because others of their patient were", row.image)
    save(dealt, out, notes, credits)
    print(f"{out}:", "\n".join([*contents(dealt), *notes.summary()]))
    if any(notes.cases.values()):
        print(f"Each case is listed in {notes_file(out)}")


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename or 'a file'}: {error.strerror}") from None
