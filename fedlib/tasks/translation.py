"""Translation with any encoder-decoder model, scored by sacreBLEU."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSeq2SeqLM, LogitsProcessor, LogitsProcessorList

from fedlib.data.examples import Example
from fedlib.errors import InputError
from fedlib.tasks import directions, fast, metrics
from fedlib.tasks.base import Outcome, Row, Task, TaskSpec
from fedlib.tasks.directions import Pair
from fedlib.tasks.fast.t5 import decode_greedily, target_states
from fedlib.tasks.fast.vocabulary import token_losses
from fedlib.tasks.runtime import indices_by

_PADDING = -100
# None of these settings changes which token a greedy search takes.
_INERT = {
    *("bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id"),
    *("max_length", "num_beams", "use_cache", "renormalize_logits"),
    *("output_attentions", "output_hidden_states"),
    *("_from_model_config", "transformers_version"),
}


class Translation(Task):
    """Sequence-to-sequence translation. Its sums are sacreBLEU's statistics."""

    data = "translation"
    metric = "bleu"
    auto_class = AutoModelForSeq2SeqLM
    fast_architectures = fast.ENCODER_DECODERS

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        config = self.model.config
        # SeamlessM4T and the speech models choose languages in ways of their own.
        reads_text = self.model.main_input_name == "input_ids"
        foreign = config.model_type.startswith("seamless") or not reads_text
        if foreign or not config.is_encoder_decoder:
            raise InputError(
                f"{spec.model} is a {config.model_type} model, with which fedlib "
                "cannot translate. Choose T5, M2M-100, NLLB, mBART or Marian."
            )
        if self.tokenizer.eos_token_id is None:
            raise InputError(f"The tokenizer of {spec.model} cannot end a sentence.")
        # Marian's positions load as trainable, and would then be left out of the save.
        for name, weight in self.model.named_parameters():
            if name in (self.model._keys_to_ignore_on_save or ()):
                weight.requires_grad_(False)
        if getattr(self.tokenizer, "legacy_behaviour", False):
            # It would put NLLB's language token last, where the model never saw it.
            self.tokenizer.legacy_behaviour = False
        configure(self.model.generation_config, spec.beams, self.max_length)
        self._directions: dict[str, directions.Direction] = {}
        self.try_model(self._first_steps)

    def _first_steps(self, rows: list[Row]) -> torch.Tensor:
        """Decode a few tokens, and give the logits that training would see there."""
        search = {"min_new_tokens": 3, "max_new_tokens": 3, "num_beams": 1}
        written = self.model.generate(
            **self.inputs(rows), decoder_start_token_id=self.pad_id, **search
        )
        return self.forward(rows, decoder_input_ids=written, use_cache=False)

    def direction(self, name: str) -> directions.Direction:
        if name not in self._directions:
            config = self.model.config
            found = directions.find_direction(name, self.tokenizer, config)
            self._directions[name] = found
        return self._directions[name]

    def encode(self, examples: Sequence[Example]) -> list[Row]:
        rows: dict[int, Row] = {}
        for name, places in indices_by(each.language for each in examples).items():
            first_sight = name not in self._directions
            pairs = self._encode_direction([examples[at] for at in places], name)
            rows.update(zip(places, pairs, strict=True))
            if first_sight and self._untaught([name]):
                warnings.warn(
                    f"{self.spec.model} lists no task for {name}, so expect a low "
                    "BLEU unless it is trained on many pairs.",
                    stacklevel=1,
                )
        return [rows[place] for place in range(len(examples))]

    def _encode_direction(self, examples: Sequence[Example], name: str) -> list[Pair]:
        """Tokenize one direction's examples, unless the tokenizer cannot spell them."""
        direction = self.direction(name)
        sources = [example.text for example in examples]
        targets = [example.target for example in examples]
        with directions.set_languages(self.tokenizer, direction):
            for language, side, texts in (
                (direction.source, "text", sources),
                (direction.target, "text_target", targets),
            ):
                if share := directions.lost_share(self.tokenizer, texts, side):
                    raise InputError(
                        f"{self.spec.model} cannot translate {name}: its tokenizer "
                        f"loses {share:.0%} of the letters of the {language!r} text. "
                        "Choose a model that knows this language, such as "
                        "facebook/m2m100_418M."
                    )
            inputs = self.tokenize([direction.prefix + text for text in sources])
            labels = self.tokenize(targets, "text_target")
        pairs = []
        for reference, source, target in zip(targets, inputs, labels, strict=True):
            pair = Pair(source[0], target[0], source[1] or target[1])
            pair.direction, pair.reference = direction, reference
            pairs.append(pair)
        return pairs

    def _untaught(self, names: Iterable[str]) -> list[str]:
        pretrained = self.spec.init == "pretrained"
        return directions.untaught(names, self.model.config) if pretrained else []

    def batch_key(self, row: Row) -> Hashable:
        """Pad even in evaluation, as a decoding step costs as much for few rows."""
        return None if self.can_pad else len(row.tokens)

    def loss_sum(self, rows: Sequence[Any]) -> torch.Tensor:
        if self.packs:
            states = target_states(self.model, rows)
            targets = self.tensor([token for row in rows for token in row.targets])
            head = self.model.get_output_embeddings()
            return token_losses(head, states, targets).sum()
        read = self.pad([row.decoder_inputs for row in rows], self.pad_id)
        logits = self.forward(rows, decoder_input_ids=read, use_cache=False)
        labels = self.pad([row.targets for row in rows], _PADDING).flatten()
        return cross_entropy(
            logits.flatten(0, 1).float(), labels, ignore_index=_PADDING, reduction="sum"
        )

    @torch.no_grad()
    def translate(self, rows: Sequence[Pair]) -> list[str]:
        """The model's translation of each row, on one line."""
        model, end = self.model.eval(), self.tokenizer.eos_token_id
        limits = [length_limit(row, self.max_length) for row in rows]
        if self.packs and is_greedy(model.generation_config, end):
            written = decode_greedily(model, rows, limits, end)
        else:
            written = self._generate(rows, limits, end)
        texts = self.tokenizer.batch_decode(written, skip_special_tokens=True)
        return [metrics.one_line(text) for text in texts]

    def _generate(
        self, rows: Sequence[Pair], limits: list[int], end: int
    ) -> list[list[int]]:
        """Each row's token ids from `generate`, without the start tokens and EOS."""
        first = self.tensor([[*row.direction.opening, -1][1] for row in rows])
        forcing = _ForcedTokens(first, self.tensor(limits), end)
        written = self.model.generate(
            **self.inputs(rows),
            decoder_start_token_id=[row.direction.opening[0] for row in rows],
            logits_processor=LogitsProcessorList([forcing]),
        )
        texts = [
            [*tokens[len(row.direction.opening) :], end]
            for row, tokens in zip(rows, written.tolist(), strict=True)
        ]
        return [tokens[: tokens.index(end)] for tokens in texts]

    def outcomes(self, rows: Sequence[Any]) -> list[Outcome]:
        texts = self.translate(rows)
        counts: dict[int, list[float]] = {}
        for language, places in indices_by(r.direction.target for r in rows).items():
            references = [rows[at].reference for at in places]
            hypotheses = [texts[at] for at in places]
            found = metrics.count_matches(hypotheses, references, language)
            counts.update(zip(places, found.tolist(), strict=True))
        return [Outcome(counts[place], text) for place, text in enumerate(texts)]

    @staticmethod
    def score(sums: np.ndarray) -> float:
        return metrics.bleu(sums)

    def details(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        targets = {name: directions.split_direction(name)[1] for name in sums}
        return {
            "chrf": {name: metrics.chrf(np.asarray(sums[name])) for name in sums},
            "signatures": {n: metrics.signatures(t)[0] for n, t in targets.items()},
            "chrf_signature": metrics.signatures("")[1],
            "beams": self.model.generation_config.num_beams,
            "untaught": self._untaught(sums),
        }


def configure(generation: Any, beams: int | None, max_length: int) -> None:
    """Set the beams and length of generation, and turn off sampling.

    The settings are saved with the model.
    """
    generation.num_beams = beams or generation.num_beams or 1
    # Unset, `generate` would stop after 20 tokens.
    generation.max_length, generation.max_new_tokens = max_length, None
    # A score must repeat, and transformers refuses to save a setting without effect.
    idle = ["do_sample", "temperature", "top_k", "top_p", "num_return_sequences"]
    if generation.num_beams == 1:
        idle += ["early_stopping", "length_penalty"]
    for name in idle:
        setattr(generation, name, None)


def is_greedy(generation: Any, end: int) -> bool:
    """Whether the search takes the likeliest token, with no penalty or ban."""
    ends_alike = generation.eos_token_id in (end, [end])
    changed = generation.to_diff_dict().keys()
    return generation.num_beams == 1 and ends_alike and changed <= _INERT


def length_limit(row: Pair, max_length: int) -> int:
    """The most tokens written for a row, the last of which ends the sentence."""
    return min(3 * len(row.tokens) + 10, max_length - 1)


class _ForcedTokens(LogitsProcessor):
    """Force each row's own first token, and its end at its own limit.

    `forced_bos_token_id` and `max_length` hold one value for the whole batch.
    """

    def __init__(self, first: torch.Tensor, limits: torch.Tensor, end: int) -> None:
        self.first, self.limits, self.end = first, limits, end

    def __call__(self, written: Any, scores: Any) -> Any:
        step = written.shape[1]
        # The token that each row must write now, or -1.
        forced = self.first if step == 1 else (self.limits == step) * (self.end + 1) - 1
        forced = forced.repeat_interleave(len(scores) // len(forced))[:, None]
        token = forced.clamp(min=0)
        kept = scores.gather(1, token).masked_fill(forced >= 0, 0)
        return scores.masked_fill(forced >= 0, -torch.inf).scatter_(1, token, kept)
