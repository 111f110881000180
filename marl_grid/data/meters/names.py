"""Names of the columns in meter files that hold no readings."""

from marl_grid.data.meanings import words

OWNERS = [
    *words("meter lclid consno mpan mprn nmi pod ean cups prm pdl icp esiid meteringpoint"),
    *("servicepoint", "usagepoint", "zähler", "zählpunkt", "compteur", "contador", "målepunkt"),
    *words("household home house customer consumer client device site building user account"),
    *("premise", "serial"),
]
_ENDINGS = "id", "", "no", "number", "code", "serial", "name"
_FEEDERS = words("feeder transformer substation trafo busbar circuit")


def _with_endings(owners: list[str]) -> list[str]:
    return [name + end for name in owners for end in _ENDINGS]


# Best first: a table may have both a meter and a customer, or both a meter and a row's id.
METER_NAMES = [*_with_endings(OWNERS), "id", "dataid", "name"]
FEEDER_NAMES = _with_endings([*_FEEDERS, "area", "group"])
FEEDER_METER_NAMES = _with_endings(_FEEDERS)
LABEL_NAMES = words("flag label theft thief istheft isthief fraud class target")
TIME_NAMES = words("timestamp datetime time date day ts tstp start epoch unix unixtime")
HOUR_NAMES = words("hour hr he hourending hourofday hora ora heure stunde uur timme tunti godzina")
SLOT_NAMES = words(
    "period settlementperiod tradingperiod periode periodo slot interval intervalnumber halfhour "
    "quarter quarterhour position"
)
# A name made of these words says what kind of reading a row holds, or which part of the meter's.
KINDS = set(
    words(
        "type kind direction flow channel register suffix obis product commodity fuel service "
        "category quantity measurement variable metric parameter richtung energierichtung kanal "
        "sparte medium typ richting retning sens tipo"
    )
)
PARTS = set(words("phase fase tariff tarif tarifa tarief tou"))
KIND_FILLERS = set(words("read reading meter energy consumption value data code name id of"))
# Columns in which two versions of one reading may differ.
STATUS = set(
    words(
        "quality status state flag estimated note notes comment version revision source file "
        "batch method estado statut stato qualitat qualite calidad kvalitet kwaliteit metodo"
    )
)
STATUS_TEXT = r"real|reel\w*|actual|estim\w+|geschat\w*|measured|gemessen|valid\w*|ok|[aes]"
OTHERS = STATUS | set(
    words(
        "rate tariff type unit units uom duration postcode index unnamed year month weekday "
        "stdortou acorn"
    )
)
