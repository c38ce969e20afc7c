"""Numbers as people type them into a form, such as `2,048`, `8k`, `$2` or `50%`, in plain digits."""

import re
from decimal import Decimal

from gpufabric.errors import InputError, excerpt

_NUMBER = re.compile(
    r"(?P<dollar>\$ ?)?(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20})(?:\.\d{1,20})?)"
    r" ?(?P<suffix>[kKM%]?)"
)
_WITH_UNITS_OF_THEIR_OWN = ("_bytes", "_s", "_gb", "ram")


def plain_number(setting: str, typed: str) -> str:
    """The setting's name carries its unit. Other text is left for the library to read or refuse.

    In a length, `k` is 1,024, as in "8k context". Elsewhere it is 1,000.
    """
    match = _NUMBER.fullmatch(typed.strip())
    if match is None or setting.endswith(_WITH_UNITS_OF_THEIR_OWN):
        return typed
    digits, suffix = match["digits"], match["suffix"].lower()
    is_price, is_share = "usd" in setting, setting.endswith("_share")
    if (match["dollar"] and not is_price) or (suffix == "%" and not is_share):
        return typed
    if (suffix and "," in digits) or re.fullmatch(r"[1-9]\d{0,2}\.000", digits):
        raise InputError(
            f"The mark in {excerpt(typed.strip())} could set off thousands or decimals. "
            "Write the number in plain digits.",
            field=setting,
        )
    if not (match["dollar"] or suffix or "," in digits):
        return typed
    kilo = 1024 if setting.endswith("_len") else 1000
    factor = {"": Decimal(1), "%": Decimal("0.01"), "k": Decimal(kilo), "m": Decimal(kilo**2)}[suffix]
    return f"{(Decimal(digits.replace(',', '')) * factor).normalize():f}"
