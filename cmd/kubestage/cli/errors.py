"""Turns errors that a user can fix into a cause and a remedy."""

from controller.kube.auth.credentials import ConfigError
from controller.runtime.journal.files import JournalError
from controller.runtime.manager.server import AddressError
from informers import ApiError, Forbidden, Unauthorized, Unreachable


def explain(error: BaseException) -> str | None:
    """The message for an error that the user can fix. None for a bug, which should show its traceback."""
    match error:
        case ConfigError() | JournalError():
            remedy = ""
        case AddressError():
            remedy = (
                "Choose another with --metrics-bind-address or --health-probe-bind-address; 0 turns it off."
            )
        case Unreachable():
            remedy = "Check that the cluster is running, or choose another with --kubeconfig or --context."
        case Unauthorized(code=401):
            return "the API server refused the credentials.\nLog in again, or choose others with --context."
        case Forbidden():
            remedy = "Grant that right, or keep to namespaces where you have it."
        case ApiError():
            remedy = ""
        case _:
            return None
    cause = "".join(character if character.isprintable() else " " for character in str(error))
    return f"{cause}\n{remedy}".rstrip()
