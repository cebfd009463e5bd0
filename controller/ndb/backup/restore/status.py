"""The condition `Restored` and `status.restore`. Both follow from the plan and from what the last sync waited for."""

import msgspec

from controller.ndb.api.restore_spec import Ending, RestoreStatus
from controller.ndb.context import NdbContext
from controller.ndb.plan.stored import Restore
from controller.runtime import Outcome

RESTORED = "Restored"

# Its reasons until the restore has an `Ending`.
RUNNING = "Restoring"
RETRYING = "RestoreRetrying"
REFUSED = "RestoreRefused"


def report(ctx: NdbContext, outcome: Outcome) -> None:
    if ctx.object.deleting or not ctx.has_plan:
        return
    restore = ctx.plan.restore
    if restore:
        shown = RestoreStatus(
            restore.start_time, restore.completion_time, restore.failed_attempts, restore.backup
        )
        ctx.status["restore"] = msgspec.to_builtins(shown)
    if restore and restore.ending:
        ctx.set_condition(
            RESTORED, restore.ending is Ending.RESTORED, restore.ending, describe_ending(restore)
        )
    elif outcome.reason in (RETRYING, REFUSED):
        ctx.set_condition(RESTORED, False, outcome.reason, outcome.message)
    elif restore and not outcome.lost_a_race:
        earlier = f"\n{describe_failure(restore)}" if restore.failure else ""
        ctx.set_condition(RESTORED, False, RUNNING, f"{outcome.message}{earlier}")
    elif restore is None and ctx.plan.spec.restore is None:
        ctx.remove_condition(RESTORED)
    elif restore is None and ctx.plan.started:
        ctx.set_condition(RESTORED, False, Ending.DATA_KEPT, _KEPT)


_KEPT = "Nothing was restored: spec.restore acts only on a cluster that is created without data"


def describe_failure(restore: Restore) -> str:
    cause = restore.failure.cause.message if restore.failure else ""
    return f"attempt {restore.failed_attempts} failed, and the restore begins again: {cause}"


def describe_ending(restore: Restore) -> str:
    backup = restore.backup
    if backup is None:
        is_kept = restore.ending is Ending.DATA_KEPT
        return _KEPT if is_kept else "There was no backup to restore, so the cluster started empty"
    sentences = [f"Restored backup {backup.backup_id} of {backup.cluster}, as of {backup.recovered_to}"]
    if backup.left_out_count:
        more = backup.left_out_count - len(backup.left_out)
        sentences.append(f"It lacks {'; '.join(backup.left_out)}" + (f"; and {more} more" if more else ""))
    if restore.not_created:
        sentences.append(
            f"{restore.not_created} of its accounts, views and routines could not be created; "
            "the log of mysqld-init-container names them"
        )
    return ". ".join(sentences)
