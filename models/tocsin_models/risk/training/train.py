"""Trains the network, then each outcome's trees, then the blend of both with the best AUROC on `val`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.evidence import MIN_POSITIVE_PATIENTS
from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import TrainingRun, compute_fingerprint
from tocsin_models.risk.cohort import Cohort, Head, Ints
from tocsin_models.risk.features import Floats
from tocsin_models.risk.labels import select_alerting_head
from tocsin_models.risk.network import AUXILIARY_HORIZON_HOURS, RiskNetwork
from tocsin_models.risk.note_encoder import NoteEncoder, compute_masked_loss
from tocsin_models.risk.note_tokens import Tokens
from tocsin_models.risk.physiology import PHYSIOLOGY
from tocsin_models.risk.predictor import CohortNotes, Predictor, build_windows, compute_network_logits
from tocsin_models.risk.spec import HeadSpec, InputSet, RiskModelSpec
from tocsin_models.risk.training.augmentation import drop_random_columns
from tocsin_models.risk.training.boosting import FeatureTable, train_trees

_BATCH_SIZE = 128
_WINDOW_HOURS = 24
_HORIZON_LOSS_WEIGHTS = (1.0, 0.4, 0.1)
_NOTE_LOSS_WEIGHT = 0.5
_SIGNAL_DROPOUT_RATE = 0.15
_JITTER_STD = 0.2
# No feature has a longer memory, so a model that was trained on stays this long holds for any length.
_STATIONARY_HOURS, _UNLIMITED_HOURS = 7 * 24, 10**6
_TREE_WEIGHTS = (0.5, 0.6, 0.75)
# The trees give the factors, so they are dropped only if the network alone is better by this AUROC.
_MAX_AUROC_COST_OF_TREES = 0.02


@dataclass(frozen=True)
class Options:
    inputs: InputSet = "timing"
    epochs: int = 4
    seed: int = 0
    is_monotone: bool = True


def _build_head_spec(head: Head, group_name: str, cohorts: Sequence[Cohort]) -> HeadSpec:
    sources = [index for index, cohort in enumerate(cohorts) if head in cohort.labels]
    labels = np.concatenate([cohorts[source].labels[head] for source in sources])
    if not ((labels == 0).any() and (labels == 1).any()):
        raise ModelInputError(f"the split train needs both positive and negative labels for {head}")
    hours = np.concatenate([cohorts[source].row_hours for source in sources])[np.isfinite(labels)]
    covers_hours = int(hours.max()) + 1 if hours.max() < _STATIONARY_HOURS else _UNLIMITED_HOURS
    return HeadSpec(
        name=str(head), source=sources[0], extra_sources=sources[1:], covers_hours=covers_hours, group=group_name
    )


def _drop_rare_heads(cohorts: Sequence[Cohort]) -> list[Cohort]:
    """Raises ModelInputError if no head has `MIN_POSITIVE_PATIENTS`, below which a model would learn noise."""
    positive_counts = Counter[Head]()
    for cohort in cohorts:
        for head, labels in cohort.labels.items():
            positive_counts[head] += len(set(cohort.patients[np.unique(cohort.row_stays[labels == 1])]))
    refusals = {
        head: f"{head} has {count} positive patients in the split train, and needs {MIN_POSITIVE_PATIENTS - count} more"
        for head, count in positive_counts.items()
        if count < MIN_POSITIVE_PATIENTS
    }
    if refusals and len(refusals) == len(positive_counts):
        raise ModelInputError("; ".join(refusals.values()))
    for refusal in refusals.values():
        STDERR.print(f"not trained: {refusal}")
    return [
        replace(cohort, labels={head: labels for head, labels in cohort.labels.items() if head not in refusals})
        for cohort in cohorts
    ]


def _build_spec(cohorts: Sequence[Cohort], options: Options) -> RiskModelSpec:
    heads = sorted({head for cohort in cohorts for head in cohort.labels}, key=lambda head: (head.outcome, head.hours))
    head_specs = []
    for _, members in groupby(heads, lambda head: (head.outcome, head.horizon == "stay")):
        group = list(members)
        group_name = str(select_alerting_head(group))
        head_specs += [_build_head_spec(head, group_name, cohorts) for head in group]
    is_benchmark = options.inputs == "everything"
    return RiskModelSpec(
        inputs=options.inputs,
        sources=[cohort.columns for cohort in cohorts],
        heads=head_specs,
        context=sorted({name for cohort in cohorts for name in cohort.context}) if is_benchmark else [],
        reads_notes=any(cohort.notes for cohort in cohorts),
        note_encoder_version=2,
        physiology=PHYSIOLOGY if options.is_monotone and not is_benchmark else {},
    )


class _SourceDataset:
    """One table's training and validation stays, as network inputs and targets."""

    def __init__(self, index: int, spec: RiskModelSpec, train: Cohort, val: Cohort) -> None:
        self.index, self.train, self.val = index, train, val
        self.features, self.val_features = spec.compute_features(train), spec.compute_features(val)
        self.notes, self.val_notes = CohortNotes(train), CohortNotes(val)
        self.heads = {column: Head.parse(head.name) for column, head in enumerate(spec.heads) if index in head.sources}
        self.targets = torch.full((len(train.values), len(spec.heads), 1 + len(AUXILIARY_HORIZON_HOURS)), torch.nan)
        timed_heads = sorted(
            (head for head in self.heads.values() if head.horizon != "stay"), key=lambda head: head.hours
        )
        longest_hours = defaultdict(float, {head.outcome: head.hours for head in timed_heads})
        for column, head in self.heads.items():
            if not all((val.labels.get(head, np.empty(0)) == label).any() for label in (0, 1)):
                raise ModelInputError(f"the split val needs both positive and negative labels for {head}")
            labels = train.labels[head]
            self.targets[:, column, 0] = torch.from_numpy(labels)
            for horizon_index, hours in enumerate(AUXILIARY_HORIZON_HOURS, 1):
                if head.outcome in train.hours_to_onset and hours > longest_hours[head.outcome] == head.hours:
                    is_within_horizon = train.hours_to_onset[head.outcome] <= hours
                    self.targets[:, column, horizon_index] = torch.from_numpy(
                        np.where(np.isnan(labels), np.nan, is_within_horizon)
                    )
        names = [spec.feature_names[column] for column in np.flatnonzero(spec.feature_masks[index])]
        signals = list(dict.fromkeys(signal for signal, _ in names))
        self._signal_indices = torch.tensor([signals.index(signal) for signal, _ in names])
        self._is_level = torch.tensor([feature in ("last", "recent", "usual", "high") for _, feature in names])
        self.standardized_features = torch.empty(0)

    def standardize_features(self, network: RiskNetwork) -> None:
        chunks = (network.standardize_features(chunk) for chunk in torch.from_numpy(self.features).split(4096))
        self.standardized_features = torch.cat(
            [chunk[:, network.feature_indices[self.index]].half() for chunk in chunks]
        )

    def sample_batches(self, generator: np.random.Generator) -> list[tuple[Ints, Ints]]:
        """Split stays at random offsets into windows that start from a zero state, so the GRU cannot count hours."""
        cohort = self.train
        rows, stays = np.arange(len(cohort.values)), cohort.row_stays
        phase = generator.integers(_WINDOW_HOURS, size=len(cohort.patients))[stays]
        hours_since_start = rows - cohort.first_measured_rows[stays]
        starts = np.flatnonzero(
            (hours_since_start == 0) | ((hours_since_start > 0) & ((hours_since_start + phase) % _WINDOW_HOURS == 0))
        )
        ends = np.minimum(np.r_[starts[1:], len(rows)], cohort.starts[1:][stays[starts]])
        # Batch windows of similar length to reduce padding.
        order = np.argsort(ends - starts + generator.uniform(0, 6, len(starts)))
        return [
            (starts[batch_indices], ends[batch_indices])
            for batch_indices in np.array_split(order, -(-len(order) // _BATCH_SIZE))
        ]

    def augment_features(self, rows: Ints) -> torch.Tensor:
        """Apply signal dropout and jitter, so that the network cannot memorize the few positive stays."""
        shape = (len(rows), 1, int(self._signal_indices.max()) + 1)
        shifts = (_JITTER_STD * torch.randn(shape))[..., self._signal_indices] * self._is_level
        dropout_mask = functional.dropout(torch.ones(shape), _SIGNAL_DROPOUT_RATE)[..., self._signal_indices]
        return (self.standardized_features[rows].float() + shifts) * dropout_mask

    def compute_loss(self, network: RiskNetwork, starts: Ints, ends: Ints) -> torch.Tensor:
        rows, is_valid = build_windows(starts, ends)
        vectors, notes, note_rows = self.notes.encode_rows(network.notes, rows) if network.notes else (None, [], rows)
        losses = compute_masked_loss(network(self.augment_features(rows), self.index, vectors), self.targets[rows])
        loss = (losses[torch.from_numpy(is_valid)] * torch.tensor(_HORIZON_LOSS_WEIGHTS)).sum() / (
            _BATCH_SIZE * _WINDOW_HOURS
        )
        if isinstance(network.notes, NoteEncoder) and notes:
            loss = loss + _NOTE_LOSS_WEIGHT * network.notes.compute_loss(notes, self.targets[note_rows, :, 0])
        return loss

    def compute_val_logits(self, network: RiskNetwork) -> Floats:
        return compute_network_logits(network, self.val, self.val_features, self.index, self.val_notes)


def _compute_auroc(labels: Floats, scores: Floats) -> float:
    is_valid = np.isfinite(labels) & np.isfinite(scores)
    return float(roc_auc_score(labels[is_valid], scores[is_valid]))


def _group_notes_by_patient(sources: Sequence[_SourceDataset]) -> list[list[Tokens]]:
    notes_by_patient: dict[str, list[Tokens]] = defaultdict(list)
    for source in sources:
        for row, notes in source.notes.tokens_by_row.items():
            notes_by_patient[str(source.train.patients[source.train.row_stays[row]])] += notes
    return list(notes_by_patient.values())


def _fit_network(
    spec: RiskModelSpec, sources: Sequence[_SourceDataset], output_path: Path, options: Options
) -> RiskNetwork:
    torch.manual_seed(options.seed)
    network, best_network = RiskNetwork(spec), RiskNetwork(spec).eval()
    network.fit_scale(np.concatenate([source.features[:: 1 + len(source.features) // 20_000] for source in sources]))
    for source in sources:
        source.standardize_features(network)
    if isinstance(network.notes, NoteEncoder):
        base_rates = torch.cat([source.targets[..., 0] for source in sources]).nanmean(0)
        network.notes.pretrain(_group_notes_by_patient(sources), base_rates)
    steps_per_epoch = sum(len(source.sample_batches(np.random.default_rng(0))) for source in sources)
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / steps_per_epoch)).eval()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.2, fused=True)
    run_fingerprint = compute_fingerprint(
        spec,
        options,
        *(array.tobytes() for source in sources for array in (source.train.values, source.targets.numpy())),
    )
    run = TrainingRun(
        output_path.with_suffix(".checkpoint"),
        run_fingerprint,
        options.seed,
        network=network,
        averaged=averaged,
        best=best_network,
        optimizer=optimizer,
    )
    for epoch, rng in run.iterate_epochs(options.epochs):
        generator = np.random.default_rng(rng.getrandbits(32))
        batches = [(source, batch) for source in sources for batch in source.sample_batches(generator)]
        for source, batch in rng.sample(batches, len(batches)):
            optimizer.zero_grad()
            source.compute_loss(network, *batch).backward()
            optimizer.step()
            averaged.update_parameters(network)
        assert isinstance(averaged.module, RiskNetwork)
        aurocs: dict[str, list[float]] = defaultdict(list)
        for source in sources:
            logits = source.compute_val_logits(averaged.module)
            for column, head in source.heads.items():
                aurocs[head.outcome].append(_compute_auroc(source.val.labels[head], logits[:, column]))
        means = {outcome: float(np.mean(values)) for outcome, values in aurocs.items()}
        STDERR.print(f"epoch {epoch}: val AUROC " + ", ".join(f"{name} {auroc:.4f}" for name, auroc in means.items()))
        if run.update_best_metric(float(np.mean(list(means.values())))):
            best_network.load_state_dict(averaged.module.state_dict())
    return best_network


def _select_tree_weight(labels: Floats, network_logits: Floats, tree_logits: Floats) -> float:
    aurocs = {
        weight: _compute_auroc(labels, (1 - weight) * network_logits + weight * tree_logits)
        for weight in (0, *_TREE_WEIGHTS)
    }
    aurocs[0] -= _MAX_AUROC_COST_OF_TREES
    return max(aurocs, key=lambda weight: aurocs[weight])


def _fit_blend(
    labels: Floats, network_logits: Floats, tree_logits: Floats, tree_weight: float
) -> tuple[float, float, float]:
    """Calibrate the weighted mean of both logits by logistic regression."""
    logits = (1 - tree_weight) * network_logits + tree_weight * tree_logits
    is_valid = np.isfinite(labels) & np.isfinite(logits)
    regression = LogisticRegression().fit(logits[is_valid, None], labels[is_valid])
    slope = float(regression.coef_[0, 0])
    return slope * (1 - tree_weight), slope * tree_weight, float(regression.intercept_[0])


def train_risk_model(
    train: Sequence[Cohort], val: Sequence[Cohort], output_path: Path, options: Options
) -> list[dict[str, object]]:
    """Write the model to `output_path`, and return each head's `val` AUROC for the network, trees and blend."""
    train, val = zip(*(pair for pair in zip(_drop_rare_heads(train), val, strict=True) if pair[0].labels), strict=True)
    spec = _build_spec(train, options)
    if options.inputs != "everything":
        train = [drop_random_columns(cohort, options.seed) for cohort in train]
    sources = [_SourceDataset(index, spec, *cohorts) for index, cohorts in enumerate(zip(train, val, strict=True))]
    network, trees = _fit_network(spec, sources, output_path, options), {}
    for name, indices in spec.groups.items():
        STDERR.print(f"training trees for {name}")
        tables = [FeatureTable(train[index], sources[index].features) for index in spec.heads[indices[0]].sources]
        heads = [Head.parse(spec.heads[index].name) for index in indices]
        trees[name] = train_trees(tables, heads, spec.tree_inputs[name], options.seed)

    val_logits = [Predictor(spec, network, trees).compute_logits(source.val, source.val_features) for source in sources]

    def collect_val_arrays(index: int) -> Floats:
        """Return the labels, network logits and tree logits of a head, over all its tables."""
        head = spec.heads[index]
        return np.hstack(
            [
                [val[source].labels[Head.parse(head.name)], *(logits[:, index] for logits in val_logits[source])]
                for source in head.sources
            ]
        )

    head_names, tree_weights = [head.name for head in spec.heads], {}
    for name in spec.groups:
        tree_weights[name] = _select_tree_weight(*collect_val_arrays(head_names.index(name)))
    head_specs, rows = [], []
    for index, head in enumerate(spec.heads):
        labels, network_logits, tree_logits = collect_val_arrays(index)
        blend = _fit_blend(labels, network_logits, tree_logits, tree_weights[head.group_name])
        head_specs.append(head.model_copy(update={"blend": blend}))
        scores = {
            "network": network_logits,
            "trees": tree_logits,
            "val_auroc": blend[0] * network_logits + blend[1] * tree_logits,
        }
        rows.append({"head": head.name, **{name: _compute_auroc(labels, values) for name, values in scores.items()}})
    used_trees = {name: ensemble for name, ensemble in trees.items() if tree_weights[name]}
    Predictor(spec.model_copy(update={"heads": head_specs}), network, used_trees).save(output_path)
    return rows
