"""Topics as keyword lists. A leading or trailing `*` in a keyword is a wildcard."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from tocsin_models.summary.passages import Passage

_MIN_NOTE_WEIGHT = 0.1


def _parse_keywords(words: str) -> list[str]:
    return [word.replace("_", " ") for word in words.split()]


TOPICS = {
    "cardiology": _parse_keywords(
        """cardi* heart coronar* myocard* pericard* endocard* atria* atrium ventricular left_ventricle right_ventricle
        aort* mitral tricuspid valv* murmur* angina* stemi nstemi cad chf hfref hfpef acs lvef ef lv ejection
        arrhythm* fibrillation flutter afib *cardia palpitation* syncop* ecg ekg *cardiogra* echo tte troponin* bnp
        lad rca circumflex pci cabg pacemaker pacing defibrillat* sinus_rhythm rhythm systolic diastolic tamponade
        hypertension hypotensi* blood_pressure bp chest_pain orthopnea jvd jvp cvs cv amiodarone digoxin *olol
        carvedilol diltiazem nitroglycerin clopidogrel plavix *statin stress_test ischemi* ischaemi* st_segment qrs"""
    ),
    "nephrology": _parse_keywords(
        """nephr* *nephrosis *nephritis *nephropathy renal kidney* glomerul* creatinine cr bun urea uremi* uraemi* gfr
        egfr aki ckd esrd *dialysis crrt cvvh* ultrafiltration urine urinary urinalysis *uria oliguric anuric
        electrolyte* potassium k sodium na *kalemi* *kalaemi* hyperkal* hypokal* hyponat* hypernat* bicarbonate
        acidosis alkalosis phosphate phosphorus diure* furosemide lasix ureter* fluid_balance fluid_overload tubular
        av_fistula arteriovenous_fistula"""
    ),
    "surgery": _parse_keywords(
        """surg* operat* postop* preop* intraop* periop* post_op pod incis* sutur* stapl* wound* dressing* drain drains
        *ectomy *otomy *ostomy *plasty *rrhaphy laparoscop* resect* excis* dissect* anastomo* graft* flap repair*
        debride* dehisc* anesthe* anaesthe* hemostasis haemostasis blood_loss ebl ligat* trocar* cauter* vicryl
        procedure* fixation stoma"""
    ),
    "radiology": _parse_keywords(
        """radiolog* radiogra* imaging image images x_ray x_rays xray* cxr ct cta ctpa mri mra mrcp pet tomogra*
        ultraso* sonogra* doppler angiogra* mammogra* fluoroscop* scintigra* scan scans film films contrast gadolinium
        magnetic_resonance opacit* attenuat* enhancement enhancing *echoic *intense *intensity *dense *density *lucen*
        axial sagittal coronal t1 t2 flair uptake visualized views infiltrate* consolidation"""
    ),
}


class Topic:
    def __init__(self, entries: Sequence[str]) -> None:
        entries = [" ".join(entry.lower().replace("-", " ").split()) for entry in entries if entry.strip(" *")]
        self._phrases = [
            f" {entry} ".replace("* ", "").replace(" *", "")
            for entry in entries
            if " " in entry or entry[0] == entry[-1] == "*"
        ]
        self._words = frozenset(entries)
        self._prefixes = tuple(entry[:-1] for entry in entries if entry.endswith("*"))
        self._suffixes = tuple(entry[1:] for entry in entries if entry.startswith("*"))

    def count_matches(self, words: Sequence[str]) -> int:
        text = f" {' '.join(words)} "
        word_match_count = sum(
            word in self._words or word.startswith(self._prefixes) or word.endswith(self._suffixes) for word in words
        )
        return word_match_count + sum(phrase in text for phrase in self._phrases)


class TopicWeighting:
    def __init__(self, weights: Mapping[str, float], topics: Mapping[str, Sequence[str]] = TOPICS) -> None:
        self._weighted_topics = [(Topic(topics[name]), weight) for name, weight in weights.items() if weight != 1]

    def compute_weight(self, passage: Passage) -> float:
        """Return the weight of `passage`: 1 if no weighted topic matches, and 0 if a disabled topic matches."""
        passage_weight, words = 1.0, [*passage.section.split(), *passage.words]
        for topic, weight in self._weighted_topics:
            if match_count := topic.count_matches(words):
                passage_weight *= weight ** (1 - 0.4**match_count)
        return passage_weight

    def apply_weights(self, scores: Mapping[Passage, float]) -> dict[Passage, float]:
        """Multiply each score by its passage's weight and by the geometric mean of the weights in its note."""
        passage_weights = {passage: self.compute_weight(passage) for passage in scores}
        weights_by_note = defaultdict(list)
        for passage, passage_weight in passage_weights.items():
            weights_by_note[passage.note_index].append(max(passage_weight, _MIN_NOTE_WEIGHT))
        note_weights = {note_index: geometric_mean(weights) for note_index, weights in weights_by_note.items()}
        return {
            passage: score * passage_weights[passage] * note_weights[passage.note_index]
            for passage, score in scores.items()
        }
