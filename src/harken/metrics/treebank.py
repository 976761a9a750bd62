"""The Penn Treebank tokeniser of COCO's caption tools (CoreNLP 3.4.1), ported to Python."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

TOKENIZER_NAME = "ptb-3.4.1"
# COCO's list also has the brackets, but in upper case, so they never match its lower-case tokens.
_PUNCTUATION = {"", "'", "''", "`", "``", ".", "...", "?", "!", ",", ":", ";", "-", "--"}
# One representative of each character class, so that the rules need no large Unicode classes.
_LETTER, _DIGIT, _MARK, _SYMBOL, _UNKNOWN = "é", "\u0663", "\u0301", "§", "\ufffd"

_LITERAL_CHARACTERS = re.compile(
    "[\x00-\x80\x91-\x94\x96\x97¢£¤«»\xad¹²³¼-¾\u058a\u066b\u066c\u2010\u2011\u2013-\u2015"
    "\u2018-\u201f…\u2039\u203a\u2044⁰⁴-⁻₀-₋₠€⅓⅔、]"
)
# CoreNLP recognises combining marks up to Lao, except those of some Indic scripts.
_MARKS = re.compile(
    "[\u02c2-\u0385\u0483-\u0487\u0591-\u07f3\u0900-\u0acf\u0b82-\u0c56\u0d3e-\u0d48\u0e31-\u0ecd]"
)
_SYMBOLS = re.compile(
    "[¡-÷\u037e\u0387\u0589\u05be-\u060c\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d।॥฿๏"
    "‖-‣‰-※‾-⁂⁼-₎₤℀-⅏⅕-⅞←-\u2bff。〒・\uff01-\uff65￠￡￥￦]"
)
_QUOTES = {"`": "\x91\u2018\u201b\u2039", "'": "\x92\u2019\u203a", "``": "\x93“«", "''": '\x94”»"'}
_ASCII_QUOTES = {ord(mark): quote for quote, marks in _QUOTES.items() for mark in marks}
_BRACKETS = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
)
_SIGNS = {"¢": "cents", "£": "#", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_SIGNS |= dict.fromkeys("\x80¤₠€", "$") | {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&nbsp;": ""}


class _Rule:
    """A token pattern. If it has a group, that is the token, and the rest is lookahead."""

    def __init__(self, pattern: str, normalize: Callable[[str], str] = str) -> None:
        self.pattern, self.normalize = re.compile(pattern), normalize


def _join_alternatives(words: str) -> str:
    """Return a case-insensitive pattern that matches the longest of `words`."""
    return f"(?i:{'|'.join(sorted(words.split(), key=len, reverse=True))})"


def _strip_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")


def _normalize_quotes(token: str) -> str:
    return token.replace("&apos;", "'").replace("&quot;", '"').translate(_ASCII_QUOTES)


def _escape_parentheses(token: str) -> str:
    return re.sub("[()]", lambda bracket: bracket[0].translate(_BRACKETS), token)


def _unescape_ampersands(token: str) -> str:
    return token.lower().replace("&amp;", "&")


_L = f"[A-Za-z{_LETTER}]"
_D = f"[0-9{_DIGIT}]"
_LD = f"[A-Za-z0-9{_LETTER}{_DIGIT}]"
_WORD_CHAR = f"(?:[A-Za-z{_LETTER}{_MARK}\xad]|&[aeiouAEIOU](?i:acute|grave|uml);)"
_WORD = rf"{_WORD_CHAR}(?:{_WORD_CHAR}|{_D})*(?:[.!?]{_WORD_CHAR}(?:{_WORD_CHAR}|{_D})*)*"
_APOSTROPHE = "(?:['\x92\u2019]|&apos;)"
_INNER_QUOTE = "(?:['\x92\u2019`\x91\u2018\u201b]|&apos;)"
_CLITIC = f"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = f"[nN]{_INNER_QUOTE}[tT]"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_COMPOUND_PART = f"(?:[dDoOlL]{_INNER_QUOTE}{_LD})?{_LD}+"
_COMPOUND = f"{_COMPOUND_PART}(?:[-_\u058a\u2010\u2011]{_COMPOUND_PART})*"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]{{0,200}}(?:-(?:{_ACRONYM}\.|[A-Za-z0-9\xad]+))+"
_COMPANY = "[A-Z]+(?:(?:(?i:&amp;)|[+&])[A-Z]+)+"
_SLASHED = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*"
_TAG = (
    rf"""<(?:[!?][A-Za-z-][^>\n]*|/{_TAG_NAME}"""
    rf"""|{_TAG_NAME}(?: +{_TAG_NAME}(?: *= *(?:'[^'\n]*'|"[^"\n]*"))?)* */?) *>"""
)
_URL_PATH = r"""[^\s"<>|()]+[^\s"<>|.!?(){},-]"""
_MAILBOX = r"""[^\s"<>|(){}]"""
_DOMAIN = r"""[^\s"<>|(){}.]+"""

# Abbreviations that keep their period, determined by running the Java tool on short words.
_TITLES = _join_alternatives(
    "adj adm adv alex assoc asst attys? ave brig capt cf cie co?mdr col cpl dept det drs? elec ens "
    "ft gen govs? hon insp invt jos lieut lt maj messrs mlle mme mrs? ms msgr mt natl pfc ph pres "
    "profs? pvt reps? rev sens? sfc sgt spc ste? supts? treas vs wm m(?-i:[ft])g"
)
_ABBREVIATIONS = _join_alternatives(
    "al ala apr ariz assn aug bancorp bhd bldg blvd bros calif colo conn corp cos? ct dak dec esq "
    "est etc ext feb fla fri ga inc ind intl jan jr jul jun kans? ky ltd mar md mich minn mo mon "
    "mont neb nev nov oct okla penn plc rd rt sept? seq sq sr sys tel tenn thu thurs tues? univ va "
    r"vt wed wisc? wyo pp?t(?-i:[ey])s? ed\.d ph\.d"
)
_STATES = "(?=[A-Z])" + _join_alternatives("ark az del ill la mass miss ore pa tex wash")
_NUMBER_PREFIXES = _join_alternatives("art ca figs? nos? op pp prop")
_SENTENCE_STARTERS = "(?=[A-Z])" + _join_alternatives(
    "a about according additionally after an as at but earlier he her here however if in it last "
    r"many more mr\. ms\. now once one other our she since so some such that the then there these "
    "they this we what when while yet you"
)
_FILE_TYPES = _join_alternatives(
    "bat bmp c cgi class cpp dll docx? exe gif gz h html? jar java jpe?g mov mp3 pdf php pl png "
    "ppt ps py sql tar txt wav x xml zip"
)

_CONTRACTIONS = ("cannot", "gonna", "wanna", "gotta", "lemme", "gimme")
"""Words that the Treebank splits after their third letter."""

_CONTEXT_DEPENDENT = re.compile(r"<|[\d)] \d|\. \.|\.(?:\s\d|(?<![A-Za-z]{2}\.)\s+[A-Z<])")
"""Text without a match can be tokenised one space-delimited chunk at a time."""

# The longest match wins, lookahead included, and the earlier rule wins a tie.
_RULES = [
    _Rule(f"(?i)(?={'|'.join(_CONTRACTIONS)})(...)(?:not|..)"),
    _Rule("('[tT])(?i:is|was)"),
    _Rule(r"(?i:c\+\+|[cf]#)"),
    _Rule(_TAG),
    _Rule("(?i:&(?:md|mdash|ndash);)|[\x96\x97\u2013-\u2015]", lambda _: "--"),
    _Rule("(?i:&(?:amp|lt|gt|nbsp);)|[\x80¢£¤₠€¼-¾⅓⅔]", lambda sign: _SIGNS[sign.lower()]),
    _Rule("&#[0-9]+;"),
    # Words, clitics and word-internal apostrophes.
    _Rule(f"({_WORD}){_CLITIC}", _strip_soft_hyphens),
    _Rule(f"([A-Za-z\xad]*[A-MO-Za-mo-z]\xad*){_NEGATION}", _strip_soft_hyphens),
    _Rule(_WORD, _strip_soft_hyphens),
    _Rule(f"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|[2-9]0s|till?|cause)"),
    _Rule(f"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}"),
    _Rule(f"[A-HJ-XZn]{_INNER_QUOTE}{_L}{{2,}}"),
    _Rule(f"{_L}+[aeiouyAEIOUY]{_INNER_QUOTE}[aeiouA-Z]{_L}*"),
    _Rule(rf"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{_INNER_QUOTE}o)"),
    _Rule(f"([yY]{_APOSTROPHE}){_L}"),
    # URLs, email addresses, handles and hashtags.
    _Rule(f"(?i:https?)://{_URL_PATH}"),
    _Rule(rf"""(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}(?:/{_URL_PATH})?"""),
    _Rule(
        rf"""(?:[^\s"`'|!?(){{}},-_$]{{1,200}}\.){{1,20}}(?i:com|net|org|edu)(?:/{_URL_PATH})?"""
    ),
    _Rule(rf"(?:<|&lt;)?[A-Za-z0-9]{_MAILBOX}{{0,200}}@(?:{_DOMAIN}\.)*{_DOMAIN}>?"),
    _Rule(f"@[A-Za-z_][A-Za-z0-9_]*|#{_WORD_CHAR}+"),
    _Rule(f"({_CLITIC})[^A-Za-z]", _normalize_quotes),
    _Rule(f"({_NEGATION})[^A-Za-z]", _normalize_quotes),
    # Numbers.
    _Rule(f"{_D}{{1,2}}[-/]{_D}{{1,2}}[-/]{_D}{{2,4}}"),
    _Rule(f"[-+]?(?:{_D}*(?:[.:,\xad\u066b\u066c]{_D}+)+|{_D}+)", _strip_soft_hyphens),
    _Rule("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
    _Rule(rf"(?:{_D}{{1,4}}[- ])?{_D}{{1,4}}(?:\\?/|\u2044){_D}{{1,4}}"),
    _Rule(f"(?i:-[lr][rcs]b-|pro-|anti-|cap{_APOSTROPHE}n|c{_APOSTROPHE}est)"),
    _Rule(rf"{_SLASHED}(?:\\?/{_SLASHED}){{1,2}}"),
    _Rule(r"[A-Z]*\$"),
    # Periods that are part of a token.
    _Rule(rf"([A-Za-z])\.\s+(?:{_SENTENCE_STARTERS}|{_TAG})\s"),
    _Rule(rf"((?:{_ABBREVIATIONS}|{_STATES})\.)[\s\S]{{0,2}}"),
    _Rule(rf"(?:{_ACRONYM}|{_TITLES}|[A-Za-z])\."),
    _Rule(rf"({_NUMBER_PREFIXES}\.)\s?{_D}"),
    _Rule(rf"({_APOSTROPHE}[0-9][0-9])\s"),
    _Rule(rf"({_LD}+(?:\.{_LD}+)*\.{_FILE_TYPES})[\s.,?!]"),
    *(
        _Rule(rf"({stem}\.)[,;:、]", _strip_soft_hyphens)
        for stem in (_WORD, _HYPHENATED, _COMPOUND, _COMPANY)
    ),
    _Rule(
        r"(?:\([0-9]{2,3}\) ?|\+{0,2}(?:[0-9]{2,4}[- ])?[0-9]{2,4}[- ])[0-9]{3,4}[- ]?[0-9]{3,5}",
        _escape_parentheses,
    ),
    _Rule(r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}"),
    # Emoticons and punctuation.
    _Rule(r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]", _escape_parentheses),
    _Rule(r"[-^x=~<>']_[-^x=~<>']|\([-^x=~<>'][_.]?[-^x=~<>']\)", _escape_parentheses),
    _Rule(r"[(){}\[\]]", lambda bracket: bracket.translate(_BRACKETS)),
    _Rule("-+", lambda dashes: "--" if len(dashes) in (3, 4) else dashes),
    _Rule(r"\.{3,5}|(?:\. ){2,4}\.|…", lambda _: "..."),
    _Rule(_HYPHENATED, _strip_soft_hyphens),
    _Rule(_COMPOUND),
    _Rule(_COMPANY, _unescape_ampersands),
    _Rule("(')[A-Za-z][^ \n]"),
    _Rule(_CLITIC, _normalize_quotes),
    _Rule(_NEGATION, _normalize_quotes),
    _Rule(
        """(?i:&quot;|&apos;)|''|['"]|[`\u2018-\u201f\x91-\x94\u2039\u203a«»]{1,2}""",
        _normalize_quotes,
    ),
    _Rule(rf"@+|#+|_+|\*+|(?:\\\*){{1,3}}|[?!]+|<<|>>|[!-~、⁺⁻₊₋\u2044{_SYMBOL}]"),
]


def split_words(caption: str) -> list[str]:
    """Return `caption` in NFC, without byte order marks, split at any Unicode whitespace."""
    return unicodedata.normalize("NFC", caption.replace("\ufeff", "")).split()


def tokenize_captions(captions: Sequence[str]) -> list[str]:
    """Return each caption's lower-case tokens, without punctuation, joined by spaces.

    A space inside a token becomes U+00A0. As in the Java tool, which reads all captions as one
    text, the next caption determines whether a final "a." or "no." keeps its period.
    """
    lines = [" ".join(split_words(caption)) for caption in captions]
    tokenized = []
    for index, line in enumerate(lines):
        text = "\n".join(lines[index : index + 3])
        if index == len(lines) - 1 or _CONTEXT_DEPENDENT.search(text, 0, len(line) + 3):
            tokenized.append(" ".join(_scan_tokens(text, len(line))))
        else:
            tokenized.append(" ".join(filter(None, map(_tokenize_chunk, line.split(" ")))))
    return tokenized


@lru_cache(maxsize=1 << 16)
def _tokenize_chunk(chunk: str) -> str:
    if chunk.isascii() and chunk.isalpha() and chunk.lower() not in _CONTRACTIONS:
        return chunk.lower()
    return " ".join(_scan_tokens(chunk + " ", len(chunk)))


def _scan_tokens(text: str, stop: int) -> Iterator[str]:
    """Yield the tokens that start before the index `stop`. The rest of `text` is lookahead."""
    classified = text if text.isascii() else "".join(map(_classify_character, text))
    start = 0
    while start < stop:
        # A space, or a character that no rule matches such as an emoji, is skipped.
        match_end, end, token = start, start + 1, ""
        for rule in _RULES if text[start] != " " else ():
            match = rule.pattern.match(classified, start)
            if match and match.end() > match_end:
                match_end, end = match.end(), match.end(rule.pattern.groups)
                token = rule.normalize(text[start:end])
        if token not in _PUNCTUATION:
            yield token.lower().replace(" ", "\xa0")
        start = end


@cache
def _classify_character(character: str) -> str:
    """Return `character` if a rule contains it, or else the representative of its class."""
    if _LITERAL_CHARACTERS.match(character):
        return character
    if character > "\uffff":
        return _UNKNOWN  # Java reads a surrogate pair, and recognises neither half.
    if character.isalpha():
        return _LETTER
    if character.isdecimal():
        return _DIGIT
    if unicodedata.category(character) in ("Mn", "Mc", "Sk") and _MARKS.match(character):
        return _MARK
    return _SYMBOL if _SYMBOLS.match(character) else _UNKNOWN
