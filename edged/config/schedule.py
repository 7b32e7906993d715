"""A camera's `schedule`: the weekly intervals of local time in which it is armed."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from edged.config.values import Section, wrap_in_list

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _parse_weekday(value: Any) -> Any:
    """Accept a full name, or an abbreviation of at least three letters, in any letter case."""
    word = str(value).strip().lower()
    is_abbreviation = len(word) >= 3 and any(name.startswith(word) for name in _WEEKDAY_NAMES)
    return word[:3] if is_abbreviation else value


def _parse_time_of_day(text: str) -> str:
    """Return HH:MM, which compares correctly as a string."""
    if not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00", text.strip()):
        raise ValueError('expected a time from "00:00" to "24:00", such as "22:30".')
    return text.strip().zfill(5)


TimeOfDay = Annotated[str, AfterValidator(_parse_time_of_day)]


class ScheduleEntry(Section):
    """One interval, repeated weekly."""

    days: Annotated[
        list[Annotated[Weekday, BeforeValidator(_parse_weekday)]],
        Field(min_length=1),
        BeforeValidator(wrap_in_list),
    ] = Field(list(_WEEKDAYS), description="The days on which the interval starts.")
    start: TimeOfDay = Field("00:00", description="HH:MM, in local time.")
    end: TimeOfDay = Field(
        "24:00", description="If it is not after `start`, it is on the next day."
    )

    def contains_time(self, local_time: datetime) -> bool:
        """Compare wall-clock times, so that a daylight saving change moves neither bound."""
        time_of_day, weekday_index = f"{local_time:%H:%M}", local_time.weekday()
        has_started_today = _WEEKDAYS[weekday_index] in self.days and time_of_day >= self.start
        if self.start < self.end:
            return has_started_today and time_of_day < self.end
        has_started_yesterday = _WEEKDAYS[weekday_index - 1] in self.days
        return has_started_today or (has_started_yesterday and time_of_day < self.end)
