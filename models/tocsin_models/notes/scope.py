"""How far a cue reaches: over the items of a list, and not into the next statement."""

import re

from tocsin_models.notes.cues import ADVICE_CUES, CONDITIONAL_CUES, PAST_TIME, RISK_CUES, Assertion, compile_cues

_STATEMENT_END = re.compile(
    r"\b(?:diagnosis|history|findings|impression|plan|assessment):|"
    + compile_cues(
        r"""but(?! not limited); however; although; though; yet; whereas; now; today; tonight; overnight; currently;
        present(?:s|ed|ing) (?:with|in|after|to|for); admitted; com(?:es|ing) in; came; given(?= (?:the|his|her) );
        in (?:the setting|view|light) of"""
    ).pattern
)
_CAUSE = compile_cues(
    "because; due to; secondary to; 2/2; caus(?:e of|ing); source (?:of|for); complicated by; c/b; given"
)
_CLAUSE_END = re.compile(
    r";|\s(?:-{1,2}>?|—)\s|—|\||"
    + compile_cues(
        r"""except; apart from; aside from; other than; which; who; despite; until; followed by; so; while; only;
        and then; and (?:there|has|had|is|was|the|a|new|went|developed|then|s?he)"""
    ).pattern
)
_FINITE_VERB = compile_cues(
    r"""is; are; was; were; has; have; had; will; s?he; we; patient; pt; there; shows?; showed; reveal(?:s|ed)?;
    confirm(?:s|ed); develop(?:s|ed); remains?; persists?; continues?; measures; started; went; needs; requires"""
)
# Details that nobody gives for a finding that is absent.
_DETAIL = compile_cues(
    r"""\d+(?:\.\d+)? ?(?:mm|cm|ml|cc|%); measuring; requiring; treated; still; again; unchanged; stable; improving;
    improved; known; placed; likely; consistent with; (?<=\w )(?:worse|larger|smaller|enlarging);
    on (?:the )?(?:ct\w*|echo|cxr|x-ray|tte|film)"""
)
_QUALIFIER = compile_cues(
    r"""a; an; the; new; large; small; tiny; trace; mild; moderate; severe; massive; active; ongoing; persistent;
    brisk; profuse; heavy; extensive; left; right; bilateral; [lr]; tension; saddle; developing; worsening; with; in;
    on (?:\w*pressors?|levo\w*|nor\w+); from; at; present"""
)
_CONJUNCT_STATEMENT = re.compile(
    r"\b(?:and|with) "
    + compile_cues(
        """a; an; the; there; new; large; small; moderate; massive; active; ongoing; persistent; patient; pt; he; she;
        has; is; developed; developing; with; in; (?<=and )(?:left|right)"""
    ).pattern
)
_DISJUNCTION = re.compile(r"(?<!\bto )(?<!\bthe )(?<!\bin )\bn?or\b|[a-z]{3}/[a-z]{3}")
_LIST_PREDICATE = re.compile(r" (?:is|are|was|were) (?:seen|identified|noted|present|evident|appreciated)\W*\Z")
_OBSERVATION = compile_cues("seen; noted; identified; demonstrated")
_MAIN_CLAUSE = compile_cues(
    r"""then; (?<!^ he )(?<!^ she )would; will; please;
    add; start; give; consider; increase(?! in); transfuse; hold; repeat; continue to;
    for (?:his|her|the|known|ongoing)"""
)
_OBJECT_VERB = compile_cues(
    r"""ha(?:ve|d|ving); show\w*; reveal\w*; demonstrate\w*; report\w*; endorse\w*; experienc\w+; notic?ed?; seen?;
    complain\w*; associated; any; consistent; suggest\w*; use; develop\w*"""
)
_HISTORY_END = compile_cues(
    "with; new; acute; recurrent; developed; developing; has; found; shows?; here; is; active; denies; reports"
)
_HISTORY_LIST_CUE = re.compile(" for|includ|^pmh")
_ITEM_DETAIL = re.compile(r"(?<!,) with [^,]*(?=,)")
_ADJECTIVE_CUE = re.compile("former|previous|prior|past|remote|old|healed|resolved|absent|chronic.*|long.*|prn")
_ADVICE_CUE, _CONDITIONAL_CUE, _RISK_CUE = map(compile_cues, (ADVICE_CUES, CONDITIONAL_CUES, RISK_CUES))
_CONSENT_WORD = compile_cues(r"risks; includ\w+; consent\w*; explained; discussed; benefits; complications; limited")
_OTHER_EVENT = re.compile(r",|\b(?:after|following|since|from|s/p|post|with|than|compared|in an?|began|started)\b")
_PARENTHESES = re.compile(r"\([^()]*\)")


def _is_list_item(text_between: str, text_after: str, *, allows_qualifier: bool) -> bool:
    """Return whether the concept continues the list that a cue starts. `text_after` starts with the concept.

    "No effusion, edema or pneumothorax" is one list. "No effusion, left pneumothorax" is two statements.
    """
    item_count = text_between.count(",")
    if not item_count:
        return True
    clause_end = _CLAUSE_END.search(text_after) or _STATEMENT_END.search(text_after)
    items = (text_between + text_after[: clause_end.start() if clause_end else None]).split(",")
    last_disjunction = max((index for index, item in enumerate(items) if _DISJUNCTION.search(item)), default=0)
    for index, item in enumerate(items[1 : item_count + 1], 1):
        if re.match(" ?n?or ", item):
            continue
        if index <= last_disjunction:
            item = _DISJUNCTION.split(item)[0]
        elif not allows_qualifier and _QUALIFIER.search(item):
            return False
        if len(items) == 2 and not last_disjunction and _OBSERVATION.search(item):
            return False
        item = _LIST_PREDICATE.sub("", item) if len(items) > 2 else item
        if _FINITE_VERB.search(item) or (_DETAIL.search(item) and index >= last_disjunction):
            return False
    return True


def _is_negation_in_scope(cue: str, text_between: str, text_after: str) -> bool:
    if _CONJUNCT_STATEMENT.search(text_between):
        return False
    first_item, comma, _ = text_between.partition(",")
    # "Not on heparin, bleeding" negates a verb that takes no list.
    if comma and cue.endswith(("not", "n't", "never")) and not _OBJECT_VERB.search(first_item):
        return bool(_DISJUNCTION.search(text_after)) and _is_list_item(text_between, text_after, allows_qualifier=False)
    return _is_list_item(text_between, text_after, allows_qualifier=cue.startswith("den"))


def _is_condition_in_scope(is_leading: bool, text_between: str, text_after: str) -> bool:
    if _MAIN_CLAUSE.search(text_between) or _CAUSE.search(text_between) or ";" in text_between:
        return False
    if not is_leading:
        # "Call if she has a fever, is bleeding or faints."
        return bool(_DISJUNCTION.search(text_between + text_after)) or _is_list_item(
            text_between, text_after, allows_qualifier=text_between.count(",") + text_after.count(",") > 1
        )
    # The last item after a leading condition is the main clause, unless the conditions are not separated from it.
    is_last_item = "," in text_between and "," not in text_after and not _DISJUNCTION.search(text_after)
    is_alternative = bool(re.search(r"\bor\b", text_between.rpartition(",")[2]))
    return (not is_last_item or is_alternative) and _is_list_item(text_between, text_after, allows_qualifier=True)


def _is_history_in_scope(cue: str, text_between: str) -> bool:
    if cue.startswith(("s/p", "status")):
        return not (re.search("[,)]", text_between) or _CAUSE.search(text_between) or _HISTORY_END.search(text_between))
    if PAST_TIME.fullmatch(cue):
        return not _HISTORY_END.search(text_between) and "," not in text_between[1:]
    if text_between.startswith(":"):
        return True
    if _HISTORY_LIST_CUE.search(cue) or text_between.partition(" with ")[2].count(",") > 1:
        # "With" qualifies an earlier item of the list: "CAD with a stent, gout, asthma".
        text_between = _ITEM_DETAIL.sub("", text_between)
    if _HISTORY_END.search(re.sub(r"^ (?:is|of) (?:acute |recurrent )?|^ (?:acute|recurrent) ", " ", text_between)):
        return False
    return not _CONJUNCT_STATEMENT.search(text_between) and not any(
        _FINITE_VERB.search(item) or item.startswith(" in ") for item in text_between.split(",")[1:]
    )


def is_in_scope(assertion: Assertion, cue: re.Match[str], start: int) -> bool:
    """Return whether `cue` applies to the concept at offset `start` of the text that it was found in."""
    text = cue.string
    text_between, text_after = _PARENTHESES.sub("", text[cue.end() : start]), text[start:]
    is_in_parentheses = text.rfind("(", 0, cue.start()) > text.rfind(")", 0, cue.start())
    if _STATEMENT_END.search(text_between) or (is_in_parentheses and ")" in text_between):
        return False
    if _ADVICE_CUE.match(text, cue.start()) or (_RISK_CUE.fullmatch(cue[0]) and _CONSENT_WORD.search(text)):
        return "who " not in text_between
    if _CONDITIONAL_CUE.match(text, cue.start()):
        return _is_condition_in_scope(
            not text[: cue.start()].strip("-*• ").rpartition(":")[2], text_between, text_after
        )
    if _CLAUSE_END.search(text_between.lstrip(" :-")):
        return False
    if _ADJECTIVE_CUE.fullmatch(cue[0]):
        return len(text_between.split()) <= 2 and "," not in text_between and not _HISTORY_END.search(text_between)
    if assertion is Assertion.HISTORICAL:
        return _is_history_in_scope(cue[0], text_between)
    if _CAUSE.search(text_between):
        return False
    if assertion is Assertion.NEGATED:
        return _is_negation_in_scope(cue[0], text_between, text_after)
    if assertion is Assertion.HYPOTHETICAL:
        return _is_list_item(text_between, text_after, allows_qualifier=True)
    return True


def is_dated_in_past(text_after: str) -> bool:
    """Return whether the words after a concept date it, as in "of the left lung two years ago"."""
    if not (time := PAST_TIME.search(text_after, 0, 80)):
        return False
    text_between = text_after[: time.start()]
    ends = (_STATEMENT_END, _CLAUSE_END, _CAUSE, _OTHER_EVENT)
    return not any(end.search(text_between) for end in ends)
