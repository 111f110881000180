"""What a column's name, or a text that describes a row, says of the numbers that go with it."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from marl_grid.data.options import unit_named

type Flow = Literal["export", "generation", "net", "import"]

_UNIT = re.compile(
    r"(?:(kilo|mega|k(?=w)|(?<![a-z])[km])[ _-]?|(?<![a-z])|(?=wh))(w)(?:atts?)?"
    r"(?:[ _.·-]?(h)(?:ours?|rs?)?)?(?![a-z])",
    re.IGNORECASE,
)
_OBIS = re.compile(r"(?:1-\d+:)?(?<![\d.])(\d\d?)\.(7|8|9|29)\.(\d)(?![\d.])")
_SIGNS = {
    r"[€£$%°℃]|[(\[]\s*(a|c|f|l)\s*[)\]]": "cost",
    r"[(\[]\s*v\s*[)\]]": "volts",
    r"(?<![a-z])([ap] ?\+|\+[ap])(?![a-z])": "import",
    r"(?<![a-z])([ap]-|(?<!\w)-[ap])(?!\w)": "export",
}
# Words and phrases without accents. The first kind that fits a word claims it.
_KINDS = {
    "other": r"ga[sz]|(erd|natur|aard)gas|gasverbr\w+|water|wasser\w*|eau|agua|vann"
    r"|\w*warme|district heat\w*"
    r"|[ns]?m3|ft3|therms?|[cm]cf|gal(lons?)?|lit(er|re)s?|[mg]j|re[a]c?tiv[aeo]|reattiva|blind\w+"
    r"|[km]?varh?|kvah?|vah|apparent|current|amps?|amperes?|frequency|hz|(power )?factor|pf"
    r"|\w*temperat\w+|temp|humidity|costs?|price|\w*(preis|kosten|prijs)|kost\w*|pris|prix|cout"
    r"|precio|coste|costo|custo|eur|euros?|gbp|usd|[dns][eko]k|pence|cents?|currency|co2|carbon",
    "level": r"(low|medium|high) voltage",  # a kind of customer
    "volts": r"volt(s|ages?|aje)?|[uv]rms|\w*spannung|spanning|spenning|spaending|tension[ei]?"
    r"|tensao|jannite|napiecie|napeti",
    "export": r"export\w*|feed ?in|fed in|(to|into) grid|received|returned|sold|surplus|reverse"
    r"|\w*einspeis\w+|teruglever\w+|inje[ck]?[ct]\w+|vertid[ao]|ex[c]edentes?|immess[ao]"
    r"|immissione|eksport\w*|oddan[ae]",
    "generation": r"generat(ion|ed)|produ([ck][cts]|z|c)(ion|ione|jon|ie|ao|ed)|\w*erzeugung"
    r"|genera(cion|da)|opwek\w*|tuotanto",
    "solar": r"solar|pv",
    "net": r"net(to)?",
    "total": r"totals?|totaal|totale|sum|summe|gesamt",
    "part": r"l[123]|(phase|fase|tari[e]?ff?a?|rate|register|periodo) ?[1-6abcrst]"
    r"|t[1-4]|[hn]t|h[pc]|(off|on|mid|super off) ?peak|peak|shoulder|day(time)?|night|normaa?l"
    r"|low|high|dal|piek|laag|hoog|tag|nacht|dag|natt?|(hoch|nieder)tarif|heures (pleines|creuses)"
    r"|punta|llano|valle|ponta|cheias?|vazio|controlled( load)?( [12])?|general",
    "import": r"import(s|ed|ada|acao)?|from grid|delivered|forward|use|usage|consum(ed|ption|o)"
    r"|consommation|\w*(verbrauch|verbruik|bezug)|levering|afname|forbru[kg]|forbrukning|kulutus"
    r"|prelev\w+|prelievo|soutirage|pobran[ae]|zuzycie|spotreba",
    "electric": r"ele[ck]tri\w+|elec|strom|stroom|energ(y|ie|ia|i)|power|load|demand",
    "measure": r"values?|readings?|register|cumulative|quantity|volume|wert|valeur"
    r"|valore?|waarde",
    "filler": r"hh|per|half|hour|in|active?|meter|interval|daily|avg|mean|average|rms|tariff?|rate",
}
_WORD = re.compile("|".join(rf"\b(?P<{kind}>{words})\b" for kind, words in _KINDS.items()))
_FLOWS: tuple[Flow, ...] = ("export", "generation", "net", "import")
_AUSGRID = {"gc": "general consumption", "cl": "controlled consumption", "gg": "generation"}
_NEM = {"e": "import", "b": "export", "q": "reactive", "k": "reactive"}


@dataclass(frozen=True)
class Meaning:
    quantity: Literal["energy", "volts", "other"] | None = None
    flow: Flow | None = None
    unit: str | None = None
    part: str = ""  # a tariff, phase or circuit, which is added to the others
    total: bool = False
    measure: bool = False  # it says that these are readings
    rest: tuple[str, ...] = ()  # the words that say none of this, and so may name a meter

    def __or__(self, other: Meaning) -> Meaning:
        """Of a row that both describe."""
        quantities = self.quantity, other.quantity
        return Meaning(
            next((q for q in ("other", "volts", "energy") if q in quantities), None),
            next((flow for flow in _FLOWS if flow in (self.flow, other.flow)), None),
            other.unit or self.unit,
            f"{self.part} {other.part}".strip(),
            self.total or other.total,
        )


def words(text: str) -> list[str]:
    """In lower case and without accents. `meterId` is two words."""
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).casefold())
    text = re.sub("[\u0300-\u036f]", "", text).replace("ø", "o").replace("æ", "ae")
    return re.findall(r"[^\W_]+", text)


STARTS = set(words("start starting from begin beginning beginn von van fra debut inicio desde"))
ENDS = set(words("end ending to until stop ende bis tot til fin fim hasta eind einde"))
UNIT_NAMES = words("unit units uom unitofmeasure einheit eenheid enhet unite unidad unidade unita")


def split_names(names: str, known: Collection[str]) -> list[str]:
    """An option's `A+B`. A name may have a plus of its own, as `A+` does."""
    return [names] if names in known else [n.strip() for n in re.split(r"\+(?=\s*\w)", names)]


def meanings(texts: Sequence[str], *, of_rows: bool = False) -> list[Meaning]:
    """Of a header's names or a column's texts. Codes mean something only beside their like."""
    keys = ["".join(words(text)) for text in texts]
    nem = "e1" in keys and all(re.fullmatch(r"([ebqknv]\d)?", key) for key in keys)
    lettered = any(re.fullmatch(r"[b-eghj-orx-z]|[uv]([4-9]|\d\d+)", key) for key in keys)
    found = []
    for text, key in zip(texts, keys, strict=True):
        if nem and key[:1] in _NEM:
            text = f"{_NEM[key[0]]} register {key[1]}"
        elif of_rows and key in _AUSGRID:
            text = _AUSGRID[key]
        elif key == "m3" and any(re.fullmatch(r"m[124]", other) for other in keys):
            text = "name"
        elif not lettered and (volts := re.fullmatch(r"[uv](?:avg|mean)?l?([123])?n?", key)):
            text = f"volts l{volts[1]}" if volts[1] else "volts"
        found.append(_meaning(text, of_rows))
    return found


@lru_cache(maxsize=10_000)
def _meaning(text: str, of_rows: bool) -> Meaning:
    text = _OBIS.sub(_obis_in_words, re.sub("(?<=[wW]h)(?=[A-Z])", " ", text))
    for sign, word in _SIGNS.items():
        text = re.sub(sign, f" {word} ", text, flags=re.IGNORECASE)
    unit = _UNIT.search(text)
    plain = " ".join(words(_UNIT.sub(" ", text)))
    said = {match.lastgroup: match[0].replace(" ", "") for match in _WORD.finditer(plain)}
    # In a row, "Solar" is as likely to be the kind of customer.
    if "solar" in said and not of_rows and "import" not in said:
        said["generation"] = ""
    found = Meaning(
        flow=next((flow for flow in _FLOWS if flow in said), None),
        unit=unit_named("".join(part[:1] for part in unit.groups(""))) if unit else None,
        part=said.get("part", ""),
        total="total" in said,
        rest=tuple(_WORD.sub(" ", plain).split()),
    )
    if "other" in said or "volts" in said:
        return replace(found, quantity="other" if "other" in said else "volts", measure=True)
    energy = bool(found.unit or found.flow or "electric" in said)
    return replace(
        found, quantity="energy" if energy else None, measure=energy or "measure" in said
    )


def _obis_in_words(code: re.Match[str]) -> str:
    """A meter's own code, such as 1.8.2: the quantity, how it is measured, and the tariff."""
    phase, quantity = divmod(int(code[1]), 20)
    said = {1: "import", 2: "export", 12: "volts", 16: "net"}.get(quantity, "reactive")
    part = f"l{phase}" if phase else f"tariff {code[3]}" if code[3] != "0" else "total"
    return f" {said} {part} "
