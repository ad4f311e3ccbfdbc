"""Token hashing, with spellings, inflections and synonyms normalized, and phrase matching over the hashes."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.notes.sentences import STOP_WORDS

Keys = NDArray[np.uint64]
Ints = NDArray[np.int64]

TOKEN = re.compile(r"[^\W_][\w\u0300-\u036f]*|[.,;:\n]")
STOP_WORD_KEY, BOUNDARY_KEY = 0, 1
_MAX_PHRASE_WORDS = 9
_IGNORED_WORDS = (STOP_WORDS - {"no", "not", "without", "up"}) | {
    "s",
    "both",
    "circulating",
    "concentration",
    "level",
    "levels",
}
_SYNONYM_GROUPS = """increased elevated raised high elevation; decreased reduced low diminished reduction;
    syndrome disease;
    kidney renal; liver hepatic; lung pulmonary; heart cardiac; skin cutaneous; eye ocular; muscle muscular;
    abdomen abdominal; stomach gastric; tumor tumour neoplasm; abnormal abnormality anomaly; serum plasma blood;
    enlarged enlargement; swelling swollen; fever febrile pyrexia; foot feet; tooth teeth; vertebra vertebral;
    1 i; 2 ii; 3 iii; 4 iv"""
# A full stemmer would conflate "artery" and "arteritis".
_STEMMING_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\w)[ao]e(?=\w\w)|^oe", "e"),
        (r"(?<=\w\w)ies$", "y"),
        (r"(?<=\w{3})(?:oses|otic)$", "osis"),
        (r"(?<=\w\w[^sui])s$", ""),
        (r"(?<=\w{4})(?:(?<!phil)ia|ic|ae|ed|ing|e)$", ""),
        (r"(?<=\w{3})our$", "or"),
    )
]


def _stem_word(word: str) -> str:
    for pattern, replacement in _STEMMING_RULES:
        word = pattern.sub(replacement, word)
    return word


_CANONICAL_STEMS = {
    _stem_word(word): _stem_word(group.split()[0]) for group in _SYNONYM_GROUPS.split(";") for word in group.split()
}


class _TokenHashCache(dict[str, int]):
    def __missing__(self, token: str) -> int:
        if len(self) > 2**19:
            self.clear()
        letters = unicodedata.normalize("NFKD", token[:60].lower())
        stem = _stem_word(word := "".join(character for character in letters if not unicodedata.combining(character)))
        digest = hashlib.blake2b(_CANONICAL_STEMS.get(stem, stem).encode(), digest_size=8).digest()
        self[token] = key = (
            BOUNDARY_KEY if token in ".,;:\n" else STOP_WORD_KEY if word in _IGNORED_WORDS else int.from_bytes(digest)
        )
        return key


hash_token = _TokenHashCache().__getitem__


def is_unambiguous_phrase(text: str) -> bool:
    """Return False for an abbreviation, and for a phrase that stop word removal reduces to one word ("low PT")."""
    words = [token for token in TOKEN.findall(text) if hash_token(token) != BOUNDARY_KEY]
    if sum(hash_token(word) != STOP_WORD_KEY for word in words) > 1:
        return len(text) > 8 or not text.isupper()
    return len(words) == 1 and len(text) > 3 and text[1:].islower()


class TokenBatch(NamedTuple):
    """The concatenated token hashes of several texts, without stop words."""

    keys: Keys
    text_indices: Ints
    """For each token, the index of its text."""
    token_indices: Ints
    """For each token, its index within its text, counting stop words."""

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "TokenBatch":
        keys_by_text = [np.fromiter(map(hash_token, TOKEN.findall(f"{text}.")), np.uint64) for text in texts]
        keys = np.concatenate([np.empty(0, np.uint64), *keys_by_text])
        counts = np.array(list(map(len, keys_by_text)), np.int64)
        content_indices = np.flatnonzero(keys != STOP_WORD_KEY)
        text_indices = np.repeat(np.arange(len(counts)), counts)[content_indices]
        return cls(keys[content_indices], text_indices, content_indices - (counts.cumsum() - counts)[text_indices])

    def select_texts(self, text_indices: Ints) -> "TokenBatch":
        is_selected = np.isin(self.text_indices, text_indices, kind="table")
        return TokenBatch(self.keys[is_selected], self.text_indices[is_selected], self.token_indices[is_selected])


def hash_phrases(phrases: Iterable[str]) -> Keys:
    """Hash each phrase as the sum of its token hashes, so "weakness of the muscles" equals "muscle weakness"."""
    keys = ((hash_token(token) for token in TOKEN.findall(phrase)) for phrase in phrases)
    return np.array([sum(key for key in phrase_keys if key != BOUNDARY_KEY) % 2**64 for phrase_keys in keys], np.uint64)


class Matches(NamedTuple):
    values: Ints
    first_indices: Ints
    last_indices: Ints


class PhraseMatcher(NamedTuple):
    sums: Keys
    values: Ints
    vocabulary: Keys

    @classmethod
    def from_phrases(cls, phrases: list[tuple[str, int]]) -> "PhraseMatcher":
        """Build a matcher from (text, value) pairs. If two phrases have the same hash, the first is used."""
        texts = [text for text, _ in phrases]
        hashes, first_indices = np.unique(hash_phrases(texts), return_index=True)
        values = np.array([value for _, value in phrases], np.int64)[first_indices]
        return cls(hashes, values, np.unique(TokenBatch.from_texts([" ".join(texts)]).keys))

    def find_matches(self, keys: Keys) -> Matches:
        """Return the matches in `keys` that are not contained in a longer match, ordered by position."""
        match_blocks = [np.empty((3, 0), np.int64)]
        is_in_vocabulary = _BloomFilter(self.vocabulary).may_contain(keys) & (keys != BOUNDARY_KEY)
        phrase_filter, first_indices = _BloomFilter(self.sums), np.flatnonzero(is_in_vocabulary)
        hashes, is_in_vocabulary = keys[first_indices], np.r_[is_in_vocabulary, False]
        for length in range(1, _MAX_PHRASE_WORDS + 1):
            candidates = np.flatnonzero(phrase_filter.may_contain(hashes))
            phrase_indices = np.searchsorted(self.sums, hashes[candidates]) % max(1, len(self.sums))
            is_match = self.sums[phrase_indices] == hashes[candidates]
            starts = first_indices[candidates[is_match]]
            match_blocks.append(np.stack([self.values[phrase_indices[is_match]], starts, starts + length - 1]))
            can_extend = is_in_vocabulary[first_indices + length]
            first_indices = first_indices[can_extend]
            hashes = hashes[can_extend] + keys[first_indices + length]
        matches = np.hstack(match_blocks)
        matches = matches[:, np.lexsort((-matches[2], matches[1]))]
        return Matches(*matches[:, matches[2] > np.r_[-1, np.maximum.accumulate(matches[2])][:-1]])


class _BloomFilter:
    """A Bloom filter with one hash function. It rejects most keys faster than a binary search."""

    _SIZE = 2**22

    def __init__(self, keys: Keys) -> None:
        self._is_set = np.zeros(self._SIZE, bool)
        self._is_set[self._compute_slots(keys)] = True

    def _compute_slots(self, keys: Keys) -> Ints:
        return keys.view(np.int64) & (self._SIZE - 1)

    def may_contain(self, keys: Keys) -> NDArray[np.bool_]:
        return self._is_set[self._compute_slots(keys)]
