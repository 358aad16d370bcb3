"""What the proofreader knows of words. All are in lower case and without accents."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _by_first(text: str) -> dict[str, str]:
    """Each word of a comma-separated group, and the first word of that group."""
    return {word: group.split()[0] for group in text.split(",") for word in group.split()}


IN_FULL = {
    "can't": "can not", "cannot": "can not", "won't": "will not", "shan't": "shall not",
    "let's": "let us", "gonna": "going to", "wanna": "want to", "gotta": "got to",
    "yeah": "yes", "yep": "yes", "nope": "no", "ok": "okay", "alright": "all right",
    "thanks": "thank you", "till": "until", "o'clock": "oclock", "negative": "minus",
    "mr": "mister", "mrs": "missus", "ms": "miz", "vs": "versus", "etc": "et cetera",
}  # fmt: skip
ENDINGS = {"n't": "not", "'m": "am", "'re": "are", "'ll": "will", "'ve": "have"}
AMBIGUOUS_ENDINGS = {"'s": ("is", "has"), "'d": ("would", "had")}
PRONOUNS = _words("i you he she it we they there")

STANDS_FOR = {
    "eg": ("forexample", "forinstance"), "ie": ("thatis", "inotherwords"), "no": ("number",),
    "k": ("thousand",), "x": ("times", "by", "extension"), "z": ("zee", "zed"),
    "minus": ("menos", "moins", "meno", "min"), "am": ("inthemorning",),
    "pm": ("intheafternoon", "intheevening", "atnight"),
    "mon": ("monday",), "tue": ("tuesday",), "tues": ("tuesday",), "wed": ("wednesday",),
    "thu": ("thursday",), "thur": ("thursday",), "thurs": ("thursday",), "fri": ("friday",),
    "sat": ("saturday",), "sun": ("sunday",), "ave": ("avenue",), "apt": ("apartment",),
    "ste": ("suite",), "ext": ("extension",), "dept": ("department",), "inc": ("incorporated",),
    "co": ("company",), "prof": ("professor",), "approx": ("approximately",),
    "mins": ("minutes",), "secs": ("seconds",),
}  # fmt: skip
"""What may be said for a word whose letters do not show it, without the spaces."""

HESITATIONS = _words("um umm uh uhm er erm hm hmm mmm mhm ah")
NEGATIONS = _words(
    "not no never none nothing nobody neither nor without nunca sin ni nao sem non senza pas "
    "jamais sans nicht kein keine nie ohne niet geen ikke"
)
NO_NUMBERS = _words("few some several many couple you your that this what is are sure sorry")
"""English that cannot be a number in a language that we do not know."""
CONNECTIVES = _words(
    "a an and the of point dot oclock past after to through by per out colon dash hyphen slash "
    "con y de coma punto et virgule le und komma der e com virgula virgola en og"
)
"""A reading of a number, or of an address, may add these."""

MONTHS = _by_first(
    "january jan, february feb, march mar, april apr, may, june jun, july jul, august aug,"
    "september sep sept, october oct, november nov, december dec"
)
MONTH_NUMBERS = {month: n for n, month in enumerate(dict.fromkeys(MONTHS.values()), start=1)}
CURRENCIES = _by_first(
    "dollar dollars $ usd dolar dolares dollari peso pesos, euro euros € eur,"
    "pound pounds £ gbp lb lbs libra libras livre livres pfund, yen ¥ jpy yuan,"
    "rupee rupees ₹ inr"
)
SMALL_CHANGE = _words("cent cents pence penny centavo centavos centimo centimos centime centimes")
UNITS = CURRENCIES | _by_first(
    "percent %, celsius centigrade, fahrenheit, ounce ounces oz, gram grams,"
    "kilogram kilograms kilo kilos kg, milligram milligrams mg, microgram micrograms mcg ug,"
    "liter liters litre litres, milliliter milliliters millilitre millilitres ml,"
    "kilometer kilometers kilometre kilometres km, meter meters metre metres, mile miles mi,"
    "centimeter centimeters centimetre centimetres cm, foot feet ft, inch inches,"
    "megabyte megabytes mb, gigabyte gigabytes gb"
)
SCALES = _words("thousand million billion trillion millones millions millionen")
