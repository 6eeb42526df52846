"""An exam sent at once to `rop serve` with its web pages on, until Orthanc holds the PDF and the SR."""

import time
from pathlib import Path

from benchmarks.installation import Pacs, command, command_on, new_visit, peak_mb, service_in, started
from benchmarks.table import LARGE, OTHER, POSTGRESQL, SMALL, Table, seconds
from harness.servers.postgres import Postgres
from harness.service import Service
from harness.tools import free_port

_QUIET_SECONDS = 5  # Long enough to grade twelve images in, as the default is.


def measure(table: Table, folder: Path) -> None:
    with Pacs(folder) as pacs, Postgres() as postgres:

        def serve(**settings: object) -> Service:
            return service_in(folder, send_to=pacs.url, web_port=free_port(), **settings)

        def send(service: Service, images: int = 12) -> float:
            visit = new_visit(folder, images)
            return seconds(lambda: (service.send(*visit.files), pacs.wait_for_report(visit)))

        def after_quiet(service: Service) -> float:
            visit = new_visit(folder, 12)
            service.send(*visit.files)
            return seconds(lambda: pacs.wait_for_report(visit)) - _QUIET_SECONDS

        def with_release(service: Service, **settings: object) -> dict[str, Service]:
            other = table.release and service_in(folder, table.release, send_to=pacs.url, **settings)
            return {SMALL: service} | ({OTHER: other} if other else {})

        patient = with_release(serve(quiet_seconds=_QUIET_SECONDS), quiet_seconds=_QUIET_SECONDS)
        with started(*patient.values()):
            table.row("End of the quiet period to the report in the PACS (12 images)", after_quiet, patient)

        def restart(service: Service) -> None:
            with started(service):
                pass

        table.time("`rop serve`, until ready", restart, patient, runs=1)

        small = with_release(serve())
        large = {LARGE: serve(), POSTGRESQL: serve(database_url=postgres.url)}
        services = small | large
        with started(*services.values()):
            for service in services.values():  # To warm up.
                send(service, 2)
            time.sleep(1)
            what = "Sending to the report in the PACS, no quiet period"
            table.row(f"{what} (12 images)", send, small)
            table.row(f"{what} (120 images)", lambda service: send(service, table.size(120, 2)), large, runs=1)
            table.row("Peak memory of `rop serve` (12; 120 images)", peak_mb, services, "MB", runs=1)

        ours = {SMALL: small[SMALL]} | large

        def backup(service: Service) -> Path:
            return service.data_dir.with_name("backup")

        def restore(service: Service) -> None:
            command("restore", backup(service), data_dir=service.data_dir.with_name("restored"))

        table.time("`rop backup` of those", lambda each: command_on(each, "backup", backup(each)), ours, runs=1)
        table.time("`rop restore` to SQLite", restore, ours, runs=1)
