"""python -m monitoring.dashboard: writes the Grafana dashboard into the Helm chart."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

TARGET = Path(__file__).parents[1] / "helm/rop-worker/files/dashboard.json"

_SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_HERE = 'namespace=~"$namespace"'


def _of(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join((_HERE, *matchers))}}}"


def _ledger(metric: str, *matchers: str, by: str = "") -> str:
    """Every process reports the same ledger, so a sum would count each exam once for each."""
    return f"max by (namespace{by and ', '}{by}) ({_of(metric, *matchers)})"


def _events(counter: str, by: str, over: str) -> str:
    return f"sum by ({by}) (increase({_of(counter)}[{over}]))"


def _quantile(share: float, histogram: str, by: str = "", over: str = "1h") -> str:
    buckets = _events(f"{histogram}_bucket", f"le, {by}" if by else "le", over)
    return f"histogram_quantile({share}, {buckets})"


def _working(role: str) -> str:
    able = _of("rop_role", f'role="{role}"') + f" * ignoring (role) {_of('rop_ledger_up')}"
    return f"(sum({able}) or vector(0))"


def _stat(
    title: str, description: str, query: str, steps: dict[float | None, str], unit: str = "none", span: int = 3
) -> stat.Panel:
    """With no data it is red, whatever its steps: silence must not look like health."""
    thresholds = [models.Threshold(value=value, color=colour) for value, colour in steps.items()]
    unknown = models.DashboardSpecialValueMapOptions(
        match=models.SpecialValueMatch.NULL, result=models.ValueMappingResult(text="Unknown", color="red")
    )
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(_SOURCE)
        .with_target(prometheus.Dataquery().expr(query).instant().ref_id("A"))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(thresholds))
        .mappings([models.SpecialValueMap(options=unknown)])
        .color_mode(options.BigValueColorMode.BACKGROUND)
        .graph_mode(options.BigValueGraphMode.NONE)
        .unit(unit)
        .decimals(0)
        .span(span)
        .height(4)
    )


def _graph(title: str, description: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` are by their legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = timeseries.Panel().title(title).description(description).datasource(_SOURCE).unit(unit)
    for letter, (name, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().expr(query).range().legend_format(name).ref_id(letter))
    return panel.legend(legend.placement(options.LegendPlacement.BOTTOM)).axis_soft_min(0).span(8).height(8)


def _at_a_glance() -> list[stat.Panel]:
    failed = "sum(" + _ledger("rop_exams", 'state="failed"', by="priority") + ")"
    parked = "(sum(" + _ledger("rop_undelivered", 'state="parked"', by="destination") + ") or vector(0))"
    missing = f"sum({_ledger('rop_missing_images')})"
    urgent, report, due = (
        f"max({_of(f'rop_oldest_{what}_seconds')})"
        for what in ("undelivered_urgent_report", "undelivered_report", "due_exam")
    )
    needs_delivery = f"(group({_of('rop_undelivered')}) or vector(0))"
    refused = "sum(increase(" + _of("rop_images_received_total", 'outcome="refused"') + "[30m]))"
    conditions = [
        f"({refused} or vector(0)) == bool 0",
        f"{failed} + {parked} + {missing} == bool 0",
        f"{urgent} < bool 300",
        f"{report} < bool 900",
        f"{due} < bool 600",
        f"{_working('listen')} > bool 0",
        f"{_working('grade')} > bool 0",
        f"{_working('deliver')} >= bool {needs_delivery}",
        f"min({_of('rop_spool_free_bytes')} - {_of('rop_spool_reserve_bytes')}) > bool 0",
    ]
    verdict = _stat(
        "Is everything getting through?",
        "Yes if images can be taken, graded and delivered and nothing is refused, missing, failed, parked or late.",
        " * ".join(f"({condition})" for condition in conditions) + " or vector(0)",
        {None: "red", 1: "green"},
        span=6,
    )
    words = {"0": models.ValueMappingResult(text="No"), "1": models.ValueMappingResult(text="Yes")}
    return [
        verdict.mappings([models.ValueMap(options=words)]),
        _stat(
            "Urgent undelivered", "Age of the oldest urgent report that a destination lacks.", urgent, _late(300), "s"
        ),
        _stat("Any undelivered", "Age of the oldest report that a destination lacks.", report, _late(900), "s"),
        _stat("Longest wait", "How long a complete exam has waited for its report.", due, _late(600), "s"),
        _stat("Failed exams", "Lacking a report or findings: rop status --state failed", failed, _late(1)),
        _stat("Parked objects", "Refused by a destination: rop status --state parked", parked, _late(1)),
        _stat(
            "Sent nowhere",
            "Reports that are only in the data folder: there was no destination, or it was given up.",
            f"sum({_ledger('rop_exams_unsent')})",
            {None: "green", 1: "orange"},
        ),
        _stat("Missing images", "Refused or cut off, and not sent again: rop status", missing, _late(1), span=4),
        *(
            _stat(title, f"Processes that can {role} now.", _working(role), {None: "red", 1: "green"}, span=4)
            for title, role in (("Listeners", "listen"), ("Grade workers", "grade"), ("Deliver workers", "deliver"))
        ),
        _stat(
            "Disk free",
            "In the data folder.",
            f"min({_of('rop_spool_free_bytes')} / {_of('rop_spool_size_bytes')})",
            {None: "red", 0.1: "orange", 0.2: "green"},
            "percentunit",
            span=4,
        ),
        _stat(
            "Model",
            "The version that each grade worker has loaded.",
            "count by (model) (" + _of("rop_build_info", 'model!=""') + ")",
            {None: "blue"},
            span=4,
        )
        .display_name("${__field.labels.model}")
        .text_mode(options.BigValueTextMode.NAME),
    ]


def _late(limit: float) -> dict[float | None, str]:
    return {None: "green", limit: "red"}


def _flow() -> list[timeseries.Panel]:
    def hourly(title: str, counter: str, *labels: str) -> timeseries.Panel:
        legend = " ".join(f"{{{{{label}}}}}" for label in labels)
        return _graph(title, "In the hour before.", "short", {legend: _events(counter, ", ".join(labels), over="1h")})

    unfinished = "sum by (state) (" + _ledger("rop_exams", 'state!="reported"', by="state, priority") + ")"
    return [
        hourly("Associations", "rop_associations_total", "outcome"),
        hourly("Images received", "rop_images_received_total", "outcome"),
        hourly("Frames", "rop_frames_total", "outcome"),
        _graph("Exams without a report", "Waiting includes the quiet period.", "short", {"{{state}}": unfinished}),
        hourly("Reports issued", "rop_reports_total", "priority"),
        hourly("Delivery attempts", "rop_deliveries_total", "destination", "outcome"),
        _graph(
            "Objects not delivered",
            "Pending ones are tried again by themselves. Parked ones need a person.",
            "short",
            {"{{destination}} {{state}}": _ledger("rop_undelivered", by="destination, state")},
        ),
    ]


def _follow_up() -> list[timeseries.Panel]:
    infants = {"{{follow_up}}": _ledger("rop_infants", by="follow_up")}
    longest = {"longest": f"max({_of('rop_longest_overdue_seconds')})"}
    messages = {"{{outcome}}": f"sum by (outcome) (increase({_of('rop_adt_messages_total')}[1h]))"}
    newborns = {"waiting": f"max({_of('rop_listed_newborns')})"}
    treatments = {"{{deadline}}": _ledger("rop_treatments_owed", by="deadline")}
    near = "sum(" + _ledger("rop_treatments_owed", 'deadline="near"') + ")"
    passed = "sum(" + _ledger("rop_treatments_owed", 'deadline="passed"') + ")"
    unanswered = f"max({_of('rop_oldest_unacknowledged_order_seconds')})"
    return [
        _stat("Treatments past their deadline", "Infants with none recorded: rop due", passed, _late(1), span=8),
        _stat(
            "Treatments near their deadline",
            "From 08:00 on the day before it: rop due",
            near,
            {None: "green", 1: "orange"},
            span=8,
        ),
        _stat(
            "Oldest unacknowledged order",
            "How long a signed treatment or bedside examination has waited for its unit.",
            unanswered,
            _late(1800),
            "s",
            span=8,
        ),
        _graph("Treatments owed", "Infants, by how near the deadline is.", "short", treatments),
        _graph("Infants in screening", "By when their next examination is due: rop due", "short", infants),
        _graph("Longest overdue", "It only grows at a site that closes no records.", "s", longest),
        _stat(
            "Unreadable rosters",
            "They enrol nobody: rop check",
            f"sum({_ledger('rop_roster_unreadable', by='unit')})",
            _late(1),
            span=8,
        ).height(8),
        _stat(
            "Faults in rosters",
            "Sheets, columns and rows that may hide an infant or its data: rop check",
            f"sum({_ledger('rop_roster_faults', by='unit')})",
            {None: "green", 1: "orange"},
            span=8,
        ).height(8),
        _graph(
            "Rows of rosters",
            "A refused row enrols nobody, and a doubtful one needs a person: rop check",
            "short",
            {"{{outcome}}": f"sum by (outcome) ({_ledger('rop_roster_rows', by='unit, outcome')})"},
        ),
        _graph("Patient feed", "Messages in the last hour, by what came of them.", "short", messages).span(12),
        _graph("Newborns to enrol or dismiss", "They lack birth data: rop infant newborns", "short", newborns).span(12),
    ]


def _speed() -> list[timeseries.Panel]:
    return [
        _graph(
            "End to end",
            "From an exam's last image to its first report, with the quiet period. Over the hour before.",
            "s",
            {
                "{{until}}, median": _quantile(0.5, "rop_exam_seconds", "until"),
                "{{until}}, 95%": _quantile(0.95, "rop_exam_seconds", "until"),
            },
        ),
        _graph(
            "Time per step",
            "95th percentile over the hour before.",
            "s",
            {"{{step}}": _quantile(0.95, "rop_step_seconds", "step")},
        ),
        _graph(
            "Oldest exam without a report",
            "Since its last image, with the quiet period.",
            "s",
            {"oldest": f"max({_of('rop_oldest_waiting_exam_seconds')})"},
        ),
    ]


def _quality() -> list[timeseries.Panel]:
    def exams(*matchers: str) -> str:
        return f"sum by (window) ({_ledger('rop_reported_exams', *matchers, by='window, priority')})"

    def spread(title: str, histogram: str) -> timeseries.Panel:
        queries = {f"{share:.0%}": _quantile(share, histogram, over="1d") for share in (0.1, 0.5, 0.9)}
        return _graph(
            title, "Percentiles over the frames of the day before. A lasting shift is drift.", "none", queries
        )

    return [
        _graph(
            "Ungradable share by sender",
            "Today and the two days before. Iris views count as ungradable.",
            "percentunit",
            {"{{sender}}": _ledger("rop_sender_ungradable_ratio", 'window="recent"', by="sender")},
        ),
        _graph(
            "Time since each sender's last image",
            "Of those heard from in the last eight weeks.",
            "s",
            {"{{sender}}": f"time() - {_ledger('rop_sender_last_image_timestamp_seconds', by='sender')}"},
        ),
        _graph(
            "Positive rate",
            "Urgent and review results: the last seven days (recent), and the eight weeks before (baseline).",
            "percentunit",
            {"{{window}}": exams('priority=~"urgent|review"') + f" / ({exams()} > 0)"},
        ),
        spread("ROP probability", "rop_frame_probability"),
        spread("Vascular score", "rop_frame_vascular_score"),
        spread("Usable share of the field", "rop_frame_quality"),
    ]


def _resources() -> list[timeseries.Panel]:
    memory = _of("process_resident_memory_bytes", 'job="rop-worker"')
    busy = f"rate({_of('rop_gpu_busy_seconds_total')}[5m])"
    frames = f"rate({_of('rop_gpu_batch_size_sum')}[5m])"
    batches = f"rate({_of('rop_gpu_batch_size_count')}[5m])"
    return [
        _graph("Free space", "In the data folder.", "bytes", {"free": f"min({_of('rop_spool_free_bytes')})"}),
        _graph(
            "GPU memory", "Held by the model. Zero on a CPU.", "bytes", {"{{instance}}": _of("rop_gpu_memory_bytes")}
        ),
        _graph(
            "GPU busy",
            "The share of the time that it computes. If this is low while exams wait, the worker needs more cores.",
            "percentunit",
            {"{{instance}}": busy},
        ),
        _graph(
            "GPU batch size",
            "Frames in a batch, on average. They grow only when frames wait for the GPU. Zero on a CPU.",
            "short",
            {"{{instance}}": f"{frames} / clamp_min({batches}, 1e-9)"},
        ),
        _graph("Memory", "Without the child processes that grade and draw reports.", "bytes", {"{{instance}}": memory}),
    ]


def render() -> str:
    board = (
        dashboard.Dashboard("ROP screening")
        .uid("rop-worker")
        .tags(["rop-worker"])
        .refresh("30s")
        .time("now-24h", "now")
        .timezone("browser")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("namespace")
            .label("Namespace")
            .datasource(_SOURCE)
            .query('label_values(up{job="rop-worker"}, namespace)')
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .include_all(True)
            .all_value(".*")  # Which also matches where there is no such label.
        )
    )
    rows = {
        "At a glance": _at_a_glance(),
        "From camera to PACS": _flow(),
        "Follow-up": _follow_up(),
        "Speed": _speed(),
        "Cameras and drift": _quality(),
        "Resources": _resources(),
    }
    ids = iter(range(1, 1000))
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"


if __name__ == "__main__":
    TARGET.write_text(render())
