"""For `kubestage status`: what the resource knows of its SLO."""

from controller.runtime import Table
from controller.slo.context import SloContext
from controller.slo.decide.create_intent import Phase
from controller.slo.stages.status import deletion_note, reported_duplicates

_INTENT_NOTES = {
    Phase.CLAIMED: "a create is under way, or its reply was lost",
    Phase.RECLAIMED: "a create is under way, and an earlier one may still appear",
    Phase.SWEEP_DUE: "a create was doubtful; a sweep follows after the settle window",
}


def describe(ctx: SloContext) -> list[Table]:
    known = ctx.known
    row = (known.id, known.sync_status, known.creator, known.created, known.last_force_sync_time)
    columns = ("ID", "Sync status", "Creator", "Created", "Last checked")
    tables = [Table("SLO in Datadog", columns, (tuple(cell or "-" for cell in row),))]
    if ctx.record.id:
        tables.append(Table("On deletion", ("Note",), ((deletion_note(ctx),),)))
    if notes := [note for note in (_INTENT_NOTES.get(ctx.intent.phase), reported_duplicates(ctx)) if note]:
        tables.append(Table("Duplicates", ("Note",), tuple((note,) for note in notes)))
    if known.readings:
        rows = tuple(
            (
                each.reader,
                each.start,
                each.end,
                each.problem or f"{each.sli:g}%, burn rate {each.burn_rate:g}",
            )
            for each in known.readings
        )
        tables.append(Table("Readings for rollouts", ("CollaSet", "From", "To", "SLI"), rows))
    return tables
