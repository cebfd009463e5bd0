"""Why a container ended, in one line, from the termination message or the end of its log."""

import re

_MAX_CAUSE_LENGTH = 300
_ERROR_LOG_FIELD = re.compile(r"^(Message|Error|Error data): (.*)$", re.MULTILINE)
_LOG_PREFIX = re.compile(r"^.*?\[ndbd\] \w+ +-- ")
# A data node logs its death as information: the cause, its place in the source, and then this line.
_ERROR_HANDLER = re.compile(r"^Error handler (signal )?shutting down system")
# While a node reads its files it logs the error behind a failed check only here.
_RESTORE_ERROR = re.compile(r"crash, error: (\d+)|Error (\d+) \(line: \d+\) during restore")
_OUT_OF_DATA_MEMORY = "827"
# The error log then names only the source file of the check.
_RESTORE_SOURCE = "restore.cpp"
# The errors of the mysql client and of mysqld. They quote statements and options, which may hold passwords.
_MYSQL_ERROR = re.compile(r"\bERROR (\d{4})\b|\[ERROR\]")
_QUOTE_ONLY_NAMES = {1007, 1008, 1044, 1045, 1049, 1050, 1051, 1054, 1146, 1305, 1396, 2002, 2003}
_UNKNOWN_OPTION = re.compile(r"unknown (?:variable|option) '[-.\w]*")
# Not the apostrophe of "doesn't".
_OPENING_QUOTE = re.compile(r"(?<![A-Za-z])['\"`]")


def cause(message: str) -> str:
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    if not lines:
        return ""
    if restore := _RESTORE_ERROR.search(message):
        code = restore[1] or restore[2]
        is_full = code == _OUT_OF_DATA_MEMORY
        return (
            f"NDB error {code}, {'its data does not fit in DataMemory' if is_full else 'in loading its data'}"
        )
    said = _error_log_entry(message) or _error_handler_cause(lines)
    line = said or next((line for line in lines if "ERROR" in line), lines[-1])
    return _without_values(line)[:_MAX_CAUSE_LENGTH]


def out_of_memory(limit: str, field: str) -> str:
    resources = f"spec.{field}.ndbPodSpec.resources"
    if limit:
        return f"out of memory at its limit of {limit}; raise {resources}.limits.memory"
    return f"out of memory on its host; raise {resources}.requests.memory, so that it gets a host with room"


def _without_values(line: str) -> str:
    error = _MYSQL_ERROR.search(line)
    if not error or int(error[1] or 0) in _QUOTE_ONLY_NAMES:
        return line
    quote = _OPENING_QUOTE.search(line, error.end())
    if not quote:
        return line
    option = _UNKNOWN_OPTION.search(line, error.end())
    if option and option.start() < quote.start():
        return f"{line[: option.end()]}'"
    return f"{line[: quote.start()]}..."


def _error_log_entry(message: str) -> str:
    """The first entry of a data node's error log. Later ones come from threads that failed because of it."""
    fields = {name: value.strip() for name, value in _ERROR_LOG_FIELD.findall(message)[::-1]}
    if "Error" not in fields or "Message" not in fields:
        return ""
    # The message ends with a class of errors in brackets, and the data says more.
    summary = fields["Message"].partition(" (")[0].rstrip(".")
    data = fields.get("Error data", "")
    if data == _RESTORE_SOURCE:
        data = "it could not load its data, most likely because that does not fit in DataMemory"
    return f"NDB error {fields['Error']}, {summary}: {data}".rstrip(": ")


def _error_handler_cause(lines: list[str]) -> str:
    texts = [_LOG_PREFIX.sub("", line) for line in lines]
    at = next((number for number, text in enumerate(texts) if _ERROR_HANDLER.match(text)), 0)
    return texts[at - 2] if at >= 2 else ""
