"""Computes the losses of one batch of images and reports."""

import random
import zlib
from collections import ChainMap
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tocsin_models.common.backbones import TextBackbone, TextTensorCache
from tocsin_models.imaging.language.locations import NO_LOCATION, parse_term_and_location
from tocsin_models.imaging.network import Heads, ImageVectors
from tocsin_models.imaging.training import losses
from tocsin_models.imaging.training.examples import Example
from tocsin_models.imaging.training.feature_cache import AugmentedView
from tocsin_models.imaging.training.report_terms import match_terms

_MAX_PHRASES = 96
_TERMS_PER_BATCH = 64
_MASKED_SENTENCES = 4
_CACHED_SHUFFLES = 2
_SYNONYM_SIMILARITY = 0.75
_SYNONYM_SCALE = 6
_IMAGES_PER_LOCATION = 6
_PROMPT_TEMPLATES = (
    ("there is {}", "there is no {}"),
    ("{} is present", "{} is absent"),
    ("findings consistent with {}", "no evidence of {}"),
    ("{} is seen", "{} is not seen"),
    ("chest x-ray showing {}", "chest x-ray without {}"),
    ("signs of {}", "negative for {}"),
    ("findings suggesting {}", "no sign of {}"),
)
_TEMPLATED_FRACTION = 0.25
LOSS_WEIGHTS = {"pair": 1.0, "local": 0.05, "global": 0.02, "box": 0.09, "synonyms": 0.1, "place": 0.04, "words": 0.005}


def _sample_prompt_pair(phrase: str, rng: random.Random) -> tuple[str, str]:
    """Return a positive and a negative prompt. Each phrase has one template, so its backbone states stay cached."""
    present, absent = _PROMPT_TEMPLATES[zlib.crc32(phrase.encode()) % len(_PROMPT_TEMPLATES)]
    return (
        (present.format(phrase), absent.format(phrase))
        if rng.random() < _TEMPLATED_FRACTION
        else (phrase, f"no {phrase}")
    )


class TrainingStep:
    def __init__(self, backbone: TextBackbone) -> None:
        self.terms: Sequence[str] = ()
        """The frequent terms of the real reports, which every batch of those is also trained on."""
        self._backbone = backbone
        self._state_cache = TextTensorCache(self._compute_unpadded_states, 100_000)

    @property
    def _is_tuned(self) -> bool:
        return self._backbone.word_embeddings.requires_grad

    def _compute_unpadded_states(self, texts: Sequence[str]) -> list[torch.Tensor]:
        ids, mask = self._backbone.tokenize(texts)
        return [
            states[is_token].half()
            for states, is_token in zip(self._backbone.compute_hidden_states(ids, mask), mask, strict=True)
        ]

    def embed_texts(self, heads: Heads, texts: Sequence[str]) -> torch.Tensor:
        rows = self._compute_unpadded_states(texts) if self._is_tuned else self._state_cache(texts)
        # Group the texts by length, to minimize computation on padding.
        lengths = torch.tensor([len(row) for row in rows], device=rows[0].device)
        order, vectors = lengths.argsort(stable=True), []
        for group in order.split(64):
            states = pad_sequence([rows[index] for index in group.tolist()], batch_first=True).float()
            vectors.append(
                heads.text(states, torch.arange(states.shape[1], device=states.device) < lengths[group, None])
            )
        return torch.cat(vectors)[order.argsort()]

    def compute_directions(self, heads: Heads, pairs: Sequence[tuple[str, str]]) -> torch.Tensor:
        """Return each pair's difference vector, since a softmax over two similarities depends only on it."""
        present, absent = self.embed_texts(heads, [text for texts in zip(*pairs, strict=True) for text in texts]).chunk(
            2
        )
        return present - absent

    def _compute_synonym_loss(
        self, heads: Heads, directions: torch.Tensor, canonical_names: Sequence[str | None]
    ) -> torch.Tensor:
        """Classify each wording as its canonical wording. The image losses alone teach synonyms too slowly."""
        names = sorted({name for name in canonical_names if name})
        anchors = self.compute_directions(heads, [(name, f"no {name}") for name in names])
        rows = [row for row, name in enumerate(canonical_names) if name]
        centre = anchors.mean(0)
        similarity = functional.normalize(directions[rows] - centre) @ functional.normalize(anchors - centre).T
        truth = torch.tensor([names.index(name) for name in canonical_names if name], device=directions.device)
        return functional.cross_entropy(similarity * _SYNONYM_SCALE, truth)

    def build_truth(self, examples: Sequence[Example], phrases: Sequence[str]) -> torch.Tensor:
        """`examples` must all have real reports, or all have captions."""
        rows = [[example.get_truth(phrase) for phrase in phrases] for example in examples]
        truth = torch.tensor([[torch.nan if value is None else float(value) for value in row] for row in rows])
        for row, example in zip(truth, examples, strict=True):
            if example.affirmed and not example.is_complete:
                max_similarity = (self._backbone(phrases) @ self._backbone(example.affirmed).T).max(1).values.cpu()
                is_mentioned = torch.tensor([phrase in example.phrases[0] for phrase in phrases])
                row[(row == 0) & ~is_mentioned & (max_similarity > _SYNONYM_SIMILARITY)] = torch.nan
        if not examples[0].is_complete and (columns := np.flatnonzero(np.isin(phrases, self.terms)).tolist()):
            reports = [example.image.report or "" for example in examples]
            truth[:, columns] = torch.from_numpy(match_terms(reports, [phrases[column] for column in columns])).float()
        return truth.to(self._backbone.device)

    def _compute_masked_token_loss(self, heads: Heads, sentences: Sequence[str]) -> torch.Tensor:
        backbone = self._backbone
        ids, mask = backbone.tokenize(sentences)
        masked_ids, is_masked = losses.mask_tokens(ids, mask, backbone.mask_id)
        predictions = heads.text.predict_word(
            heads.text.encode_tokens(backbone.compute_hidden_states(masked_ids, mask), mask)[is_masked]
        )
        return losses.compute_masked_token_loss(predictions @ backbone.word_embeddings.float().T, ids[is_masked])

    def compute_losses(
        self, heads: Heads, images: ImageVectors, examples: dict[int, Example], view: AugmentedView, rng: random.Random
    ) -> dict[str, torch.Tensor]:
        """Return the losses by name. The keys of `examples` are image indices in `view`."""
        batch, indices = list(examples.values()), list(examples)
        reports = []
        for index, example in examples.items():
            # Each new sentence order costs a backbone pass, so orders are limited unless tuning runs that pass anyway.
            order = rng.randrange(2**32 if self._is_tuned else _CACHED_SHUFFLES)
            sentences = example.impressions[order % len(example.impressions)]
            reports.append(random.Random(f"{index} {order}").sample(sentences, len(sentences)))
        label_sets = [example.image.findings if example.is_complete else tuple(example.affirmed) for example in batch]
        is_match = images.pooled.new_tensor([[first == second for second in label_sets] for first in label_sets])
        sentences = [sentence for report in reports for sentence in report]
        batch_losses = {
            "global": losses.compute_matching_loss(
                images.pooled,
                self.embed_texts(heads, [" ".join(report_sentences) for report_sentences in reports]),
                is_match,
            ),
            "words": self._compute_masked_token_loss(heads, rng.choices(sentences, k=_MASKED_SENTENCES)),
        }
        phrases = list(dict.fromkeys(phrase for example in batch for phrase in rng.choice(example.phrases)))
        terms = [] if batch[0].is_complete else rng.sample(self.terms, min(len(self.terms), _TERMS_PER_BATCH))
        phrases = list(dict.fromkeys((*terms, *rng.sample(phrases, min(len(phrases), _MAX_PHRASES - len(terms))))))
        if not phrases:
            return batch_losses
        directions = self.compute_directions(heads, [_sample_prompt_pair(phrase, rng) for phrase in phrases])
        canonical_wordings = ChainMap(*(example.canonical_wordings for example in batch))
        if any(canonical_names := [canonical_wordings.get(phrase) for phrase in phrases]):
            batch_losses["synonyms"] = self._compute_synonym_loss(heads, directions, canonical_names)
        patch_logits = heads.compute_patch_logits(images, directions)
        logits, truth = losses.pool_patch_logits(patch_logits), self.build_truth(batch, phrases)
        batch_losses |= {
            "pair": losses.compute_pair_loss(logits, truth),
            "local": losses.compute_contrastive_loss(logits, truth),
        }
        box_targets = [
            (row, column, area)
            for row, example in enumerate(batch)
            for column, phrase in enumerate(phrases)
            for area in example.boxes.get(phrase, ())
        ]
        location_targets = [
            (row, column, location.area)
            for column, phrase in enumerate(phrases)
            if (location := parse_term_and_location(phrase)[1]) != NO_LOCATION
            for row in rng.sample(range(len(batch)), min(len(batch), _IMAGES_PER_LOCATION))
        ]
        for name, pairs in (("box", box_targets), ("place", location_targets)):
            if pairs:
                rows, columns, areas = zip(*pairs, strict=True)
                patch_masks = view.compute_patch_masks([indices[row] for row in rows], areas, heads.film.side).to(
                    logits.device
                )
                batch_losses[name] = losses.compute_attention_loss(patch_logits[rows, columns], patch_masks) / len(
                    pairs
                )
        return batch_losses
