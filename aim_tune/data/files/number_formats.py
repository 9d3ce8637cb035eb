"""A spreadsheet's value as text, under the common number formats: 9.00, 007, 12%, $1,200, 5 Mar 2024.

The signs and names are those of English. Other formats give the plain number.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

_LITERAL = r'"[^"]*"|\\.|\[[^\]]*\]|[_*].'
_NUMBER_PART = re.compile(rf"{_LITERAL}|(?P<digits>[#0](?:[#0,]*[#0])?(?:\.[#0]+)?)|.")
_DATE_PART = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_SYSTEM_DATE = "mm-dd-yy"  # openpyxl's name for the format that each computer shows in its own way


def as_shown(value: object, number_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, date | time):
        return _moment(value, "yyyy-mm-dd" if number_format == _SYSTEM_DATE else number_format.split(";")[0])
    return str(value)


def _number(value: float, number_format: str) -> str:
    plain = f"{value:.15g}"  # the digits that Excel keeps, which makes 0.1 + 0.2 come out as 0.3
    sections = number_format.split(";")  # for positive numbers, and then for negative ones
    sign = "-" if value < 0 and len(sections) == 1 else ""
    parts = list(_NUMBER_PART.finditer(sections[1] if value < 0 and len(sections) > 1 else sections[0]))
    patterns = [part["digits"] for part in parts if part["digits"]]
    if len(patterns) != 1 or any(part[0] in ",/?" for part in parts):  # General, exponents, fractions, thousands
        return plain
    amount = abs(Decimal(plain))
    if any(part[0] == "%" for part in parts):
        amount *= 100
    return sign + "".join(_digits(amount, part[0]) if part["digits"] else _literal(part[0]) for part in parts).strip()


def _digits(amount: Decimal, pattern: str) -> str:
    """In a pattern such as #,##0.0#, a 0 is a digit that is always shown, and a # one that is shown if needed."""
    before, _, after = pattern.partition(".")
    rounded = amount.quantize(Decimal(10) ** -len(after), ROUND_HALF_UP, Context(prec=400))
    whole, _, fraction = format(rounded, ",f" if "," in before else "f").partition(".")
    whole = whole.zfill(before.count("0"))
    fraction = fraction.rstrip("0").ljust(after.count("0"), "0")
    return f"{whole}.{fraction}" if fraction else whole


def _moment(value: date | time, number_format: str) -> str:
    if isinstance(value, time):
        value = datetime.combine(date.min, value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time.min)
    parts = _DATE_PART.findall(number_format)
    hour = int(f"{value:%I}") if "am/pm" in number_format.lower() else value.hour
    fields = {"yyyy": f"{value:%Y}", "yy": f"{value:%y}", "mmmm": f"{value:%B}", "mmm": f"{value:%b}"}
    fields |= {"dddd": f"{value:%A}", "ddd": f"{value:%a}", "am/pm": f"{value:%p}"}
    numbers = {"d": value.day, "m": value.month, "h": hour, "s": value.second}
    units = " " + "".join(part[0].lower() for part in parts if part[0].lower() in "ymdhs") + " "
    shown, at = [], 0
    for part in parts:
        unit = part[0].lower()
        if unit in "ymdhs":
            at += 1
        if part.lower() in fields:
            shown.append(fields[part.lower()])
        elif unit == "m" and (units[at - 1] == "h" or units[at + 1] == "s"):  # else an m is the month
            shown.append(str(value.minute).zfill(len(part)))
        elif unit in numbers:
            shown.append(str(numbers[unit]).zfill(len(part)))
        else:
            shown.append(_literal(part))
    return "".join(shown).strip()


def _literal(part: str) -> str:
    if part.startswith("[$"):  # a currency and a language, as in [$€-407]
        return part[2:-1].partition("-")[0]
    if part.startswith(("[", "_", "*")):  # a colour, or padding
        return ""
    return part.strip('"').removeprefix("\\")
