"""A schedule: five fields of numbers, a name such as @daily, or @every."""

import re
import time

from .host import FatalError

NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
LIMITS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
UNITS = {"h": 3600, "m": 60, "s": 1}


class Schedule:
    def __init__(self, text: str) -> None:
        self.period = seconds(text) if re.fullmatch(r"@every (\d+[hms])+", text) else 0
        self.words = [] if self.period else NAMED.get(text, text).split()
        try:
            limits = () if self.period else LIMITS
            self.fields = [
                values(word, *limit) for word, limit in zip(self.words, limits, strict=True)
            ]
        except ValueError:
            raise FatalError(f"the schedule {text!r} is invalid, or not in the stand-in") from None

    def wait(self) -> None:
        time.sleep(self.period or 60 - time.time() % 60)
        while not self.period and not self.is_due(time.localtime(time.time() + 1)):
            time.sleep(60 - time.time() % 60)

    def is_due(self, now: time.struct_time) -> bool:
        minutes, hours, days, months, weekdays = self.fields
        on_day = (now.tm_mday in days, (now.tm_wday + 1) % 7 in weekdays)
        # If a schedule has both a day of the month and a day of the week, either may match.
        today = all(on_day) if {"*", "?"} & {self.words[2], self.words[4]} else any(on_day)
        return today and now.tm_min in minutes and now.tm_hour in hours and now.tm_mon in months


def seconds(duration: str) -> int:
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\d+)([hms])", duration))


def values(field: str, lowest: int, highest: int) -> set[int]:
    found: set[int] = set()
    for part in field.split(","):
        span, stepped, step = part.partition("/")
        first, _, last = (f"{lowest}-{highest}" if span in ("*", "?") else span).partition("-")
        start, end = int(first), int(last or (highest if stepped else first))
        if not lowest <= start <= end <= highest:
            raise ValueError(part)
        found.update(range(start, end + 1, int(step) if stepped else 1))
    return found
