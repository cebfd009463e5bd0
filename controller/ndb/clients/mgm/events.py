"""Listening to the events that a management server logs."""

from collections.abc import Iterator

from controller.ndb.clients.mgm.port import ManagementRefused, ManagementUnreachable
from controller.ndb.clients.mgm.wire import Session, encode_request, excerpt


class EventSession(Session):
    def listen(self, filter: str) -> Iterator[dict[str, str]]:
        """Subscribes at once, and gives each event's fields. They are empty for the server's frequent pings.

        The session's time limit then holds for each event.
        """
        try:
            self._connection.sendall(encode_request("listen event", {"parsable": 1, "filter": filter}))
        except OSError as error:
            raise ManagementUnreachable(f"the request could not be sent ({error})") from error
        self._expect("listen event", "listen event")
        if (reply := self._fields()).get("result") != "0":
            raise ManagementRefused(f"no events are sent: {excerpt(reply.get('msg', ''))}")
        return iter(self._event, None)

    def _event(self) -> dict[str, str]:
        self._deadline = self._clock() + self._seconds
        if self._line() != "log event reply":
            return {}
        return {name: value for name, _, value in (line.partition("=") for line in iter(self._line, ""))}
