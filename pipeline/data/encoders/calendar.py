"""Parts of a date, by integer arithmetic on the bytes of its ISO 8601 form."""

from collections.abc import Sequence

from pipeline.data.encoders.ops import EncoderOps
from pipeline.ir.segments import gather_or_zero, starts
from pipeline.ir.values import Tensor, Value

_FIELDS = {"year": (0, 4), "month": (5, 7), "day": (8, 10), "hour": (11, 13), "minute": (14, 16)}
_DAYS_BEFORE_MONTH = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334]
_DAYS_BEFORE_1970 = 719_162


def date_parts(ops: EncoderOps, text: Value, wanted: Sequence[str]) -> tuple[list[Tensor], Tensor]:
    """[rows] for each part, and whether the row has a date. A date alone is at midnight, and Monday is weekday 0."""
    digits, first, length = ops.cast(text.data, "int") - ord("0"), starts(ops, text.counts), text.counts
    assert length is not None
    parts: dict[str, Tensor] = {}
    valid = length >= _FIELDS["day"][1]
    for name, span in _FIELDS.items():
        for place in range(*span):
            digit = gather_or_zero(ops, digits, first + place, length > place)
            valid = valid & (digit >= 0) & (digit <= 9)
            parts[name] = parts[name] * 10 + digit if name in parts else digit
    year, month, day = parts["year"], parts["month"], parts["day"]
    valid = valid & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    valid = valid & (parts["hour"] < 24) & (parts["minute"] < 60)
    leap_days, earlier_leap_days = (each // 4 - each // 100 + each // 400 for each in (year, year - 1))
    before_month = ops.gather(ops.constant(_DAYS_BEFORE_MONTH, "int"), ops.where(valid, month - 1, 0))
    parts["day_of_year"] = before_month + day + (leap_days - earlier_leap_days) * ops.cast(month > 2, "int")
    days = (year - 1) * 365 + earlier_leap_days + parts["day_of_year"] - 1
    parts["weekday"] = days % 7  # year 1 began on a Monday
    if "elapsed" in wanted:
        time_of_day = ops.cast(parts["hour"] * 60 + parts["minute"], "float") / (24 * 60)
        parts["elapsed"] = ops.cast(days - _DAYS_BEFORE_1970, "float") + time_of_day
    parts["quarter"] = (month + 2) // 3
    return [parts[name] for name in wanted], valid
