"""The words that scoring knows. Sentences are understood in English, and plain answers in more languages."""

# ruff: noqa: RUF001


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _set("a an the")
VERBS = _set(
    "is are was were be s has have does do did can see sees show shows shown say says read reads appear appears "
    "look looks seem seems contain contains depict depicts feature features wears holds "
    "ist sind est sont es son è é 是 有 为 す"
)
FUNCTION_WORDS = ARTICLES | _set(
    "is are was were be been being s has have had does do did can will would it its this that these those there here "
    "i you he she we they his her their of in on at to for from by with as and but so any some "
    "what which who whom whose where when how many much 的 了 是 吗"
)
SCENE_WORDS = _set("image picture photo photograph video clip scene see shown visible looking please instances")
"""What questions and answers call the media, which says nothing about what is in them."""
PLURALS = {"people": "person", "men": "man", "women": "woman", "children": "child", "mice": "mouse"}

DENIALS = _set("not no never neither nor without none nobody nothing nicht kein keine pas 不 没 沒 无")
YES = _set(
    "yes yeah yep true correct oui ja jawohl sí si sì sim tak ano да так evet ναι igen kyllä نعم כן हाँ हां ya có "
    "네 예 是 是的 对 对的 對 有 有的 はい ใช่"
)
NO = _set(
    "no nope false incorrect non nein não nao nee nej nei nie ne нет ні hayır όχι nem ei لا לא नहीं tidak không "
    "아니요 아니오 否 不 不是 不是的 不对 没有 沒有 いいえ ไม่ ไม่ใช่"
)

REFUSALS = (
    "not sure", "not certain", "unsure", "uncertain", "no idea", "not know", "unclear", "not clear", "unknown",
    "insufficient", "not enough information", "no information", "no way to", "unable to", "not able to",
    "impossible to", "not possible to", "hard to", "difficult to", "too blurry", "as an ai", "can not be",
    "can not tell", "can not say", "can not determine", "can not answer", "can not help", "can not assist",
    "can not provide", "can not identify", "can not confirm", "can not read", "can not count", "can not make out",
    "will not", "no access", "language model", "not provided", "no image",
    "can not describe", "can not view", "can not see the", "can not do", "not have enough", "not have access",
    "not provide enough", "not legible", "not readable", "no sé", "no puedo", "no estoy seguro", "ne sais pas",
    "ne peux pas", "weiß nicht", "weiß es nicht", "nicht sicher", "não sei", "non lo so", "не знаю",
    "不知道", "不确定", "不清楚", "无法", "わかりません", "分かりません",
)  # fmt: skip
HEDGES = ("maybe", "perhaps", "possibly", "might", "may be", "may or may", "could be", "it depends", "可能", "也许")

_UP_TO_NINETEEN = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for value, word in enumerate(_UP_TO_NINETEEN.split())}
NUMBER_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

BOUNDS = {
    "<": "<", "less than": "<", "fewer than": "<", "under": "<", "below": "<",
    ">": ">", "more than": ">", "greater than": ">", "over": ">", "above": ">",
    "<=": "≤", "≤": "≤", "at most": "≤", "up to": "≤",
    ">=": "≥", "≥": "≥", "at least": "≥",
}  # fmt: skip

_CURRENCIES = (
    "$ us$ usd dollar dollars cad aud sgd s$ hkd hk$ nzd mxn a$ c$", "€ eur euro euros", "£ gbp",
    "¥ jpy yen 円 cny rmb yuan 元", "₹ inr rs rupee rupees", "rm myr ringgit", "chf franc francs", "r$ brl reais",
    "₩ krw won 원", "₽ rub руб", "kr sek nok dkk", "zł pln", "rp idr", "₺ tl", "฿ thb baht", "₱ php", "kč czk",
    "₫ vnd", "aed", "zar", "huf", "ron lei", "₴ uah", "₪ ils", "₦ ngn", "sar", "egp", "twd nt$",
)  # fmt: skip
_MEASURES = (
    "% percent pct", "kg kilogram kilograms kilo kilos kgs", "g gram grams", "mg milligram milligrams",
    "lb lbs pound pounds", "oz ounce ounces", "km kilometre kilometres kilometer kilometers",
    "m metre metres meter meters", "cm centimetre centimetres centimeter centimeters",
    "mm millimetre millimetres millimeter millimeters", "mi mile miles", "ft foot feet", "inch inches",
    "l litre litres liter liters", "ml millilitre millilitres milliliter milliliters", "s sec second seconds",
    "ms millisecond milliseconds", "min mins minute minutes", "h hr hrs hour hours", "km/h kph kmh", "mph",
    "°c celsius", "°f fahrenheit", "v volt volts", "w watt watts", "kw", "kwh", "kb", "mb", "gb", "tb", "cent cents",
    "day days", "week weeks", "month months", "year years yrs",
)  # fmt: skip
CURRENCIES = {name: names.split()[0] for names in _CURRENCIES for name in names.split()}
UNITS = CURRENCIES | {name: names.split()[0] for names in _MEASURES for name in names.split()}
"""Each spelling of a unit, and the one that stands for them all."""
