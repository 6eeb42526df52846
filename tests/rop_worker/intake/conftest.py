from contextlib import closing

import pytest

from rop_worker.config.settings import Settings
from rop_worker.intake.files import files_in
from rop_worker.intake.importing import ImportChannel, Importer, ImportOptions
from rop_worker.intake.reader import PictureReader
from tests.support.folders import NURSE, enrolled


@pytest.fixture(scope="session")
def reader():
    with closing(PictureReader(Settings())) as shared:
        yield shared


@pytest.fixture
def importer(pipeline, reader):
    importer = Importer(pipeline.settings, pipeline.ledger, pipeline.spool)
    importer.reader = reader  # A child for each test would take longer than the test.
    return importer


@pytest.fixture
def infant(pipeline):
    return enrolled(pipeline)


@pytest.fixture
def bring(pipeline, importer, infant):
    """Imports a folder, lets the service catch up, and gives what became of each file."""

    def run(folder, infant_id=infant, **options):
        imported = importer.import_files(
            infant_id, files_in(folder), ImportChannel.COMMAND, NURSE, ImportOptions(**options)
        )
        pipeline.settle()
        return [outcome.fate for outcome in imported.outcomes]

    return run
