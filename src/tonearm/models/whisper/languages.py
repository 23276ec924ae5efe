"""Whisper's languages, in the order of their tokens."""

from tonearm.text.languages import language_code

_TABLE = """
    en:english zh:chinese de:german es:spanish ru:russian ko:korean fr:french ja:japanese
    pt:portuguese tr:turkish pl:polish ca:catalan nl:dutch ar:arabic sv:swedish it:italian
    id:indonesian hi:hindi fi:finnish vi:vietnamese he:hebrew uk:ukrainian el:greek ms:malay
    cs:czech ro:romanian da:danish hu:hungarian ta:tamil no:norwegian th:thai ur:urdu hr:croatian
    bg:bulgarian lt:lithuanian la:latin mi:maori ml:malayalam cy:welsh sk:slovak te:telugu
    fa:persian lv:latvian bn:bengali sr:serbian az:azerbaijani sl:slovenian kn:kannada et:estonian
    mk:macedonian br:breton eu:basque is:icelandic hy:armenian ne:nepali mn:mongolian bs:bosnian
    kk:kazakh sq:albanian sw:swahili gl:galician mr:marathi pa:punjabi si:sinhala km:khmer sn:shona
    yo:yoruba so:somali af:afrikaans oc:occitan ka:georgian be:belarusian tg:tajik sd:sindhi
    gu:gujarati am:amharic yi:yiddish lo:lao uz:uzbek fo:faroese ht:haitian ps:pashto tk:turkmen
    nn:nynorsk mt:maltese sa:sanskrit lb:luxembourgish my:burmese bo:tibetan tl:tagalog mg:malagasy
    as:assamese tt:tatar haw:hawaiian ln:lingala ha:hausa ba:bashkir jw:javanese su:sundanese
    yue:cantonese
"""
NAMES = dict(entry.split(":") for entry in _TABLE.split())
_ALIASES = {"jv": "jw", "nb": "no", "fil": "tl", "mandarin": "zh"}
_CODES = {name: code for code, name in NAMES.items()} | _ALIASES


def whisper_code(name: str) -> str:
    code = language_code(name)
    return _CODES.get(code, code)
