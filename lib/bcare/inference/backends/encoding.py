"""Prompts and answer options as token ids."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from bcare.errors import UserError
from bcare.inference.calls import Prompt

_SLOT = "\x00"
# Some templates write today's date, which would change results from one day to the next.
_TODAY = date(2026, 1, 1)


def as_text(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """The texts, with a space put into whatever would act as a control token, such as [SEP]."""
    added = map(str, tokenizer.added_tokens_decoder.values())
    control = [token for token in added if token.startswith(("<", "["))]

    def defused(text: str) -> str:
        normal = unicodedata.normalize("NFKC", text)  # as many tokenizers read it
        if any(normal.count(token) > text.count(token) for token in control if token[0] in normal):
            text = normal
        for token in control if "<" in text or "[" in text else ():
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text

    return list(map(defused, texts))


def _framing(tokenizer: Any) -> tuple[str, str, list[str]]:
    """What a chat template puts before a message and before its answer, and the `corrections`."""
    # Only the user role is asked in, since some templates refuse a system message.
    turns = [{"role": role, "content": _SLOT} for role in ("user", "assistant")]

    def page(count: int, **options: Any) -> list[str]:
        options |= {"tokenize": False, "add_generation_prompt": count == 1}
        return str(tokenizer.apply_chat_template(turns[:count], **options)).split(_SLOT)

    template = tokenizer.get_chat_template()
    dated = re.sub(
        r"strftime_now\((['\"])(.*?)\1\)", lambda x: repr(format(_TODAY, x[2])), template
    )
    fixed = {"enable_thinking": False, "chat_template": dated}
    (head, asked), (_, answered, *_) = page(1, **fixed), page(2, **fixed)
    # A whole answer shows what comes before its first word: a space, or reasoning that is over.
    tail = asked if asked.startswith(answered) and "<think>" not in asked[-9:] else answered
    is_new = [head, tail] != page(1) or not tail.endswith(("\n", " "))
    return head, tail, ["template"] if is_new or dated != template else []


class Encoder:
    """Wraps a prompt in a model's chat template, if it has one, and fits it to the context."""

    def __init__(self, tokenizer: Any, causal: bool, context: int) -> None:
        self.tokenizer, self.causal, self.context = tokenizer, causal, context
        self.chat = causal and tokenizer.chat_template is not None
        self._head, self._tail = "", "\n" if causal else ""
        # What sets these ids apart from those that releases made before they followed the template.
        self.corrections: list[str] = []
        if self.chat:
            self._head, self._tail, self.corrections = _framing(tokenizer)
        # Some tokenizers split a run of line ends differently once a word follows it.
        ending = self._ids(self._tail)
        self._loose = " " if self._ids(self._tail + "A")[: len(ending)] == ending else " \n"
        self.option = functools.cache(self._option)

    def _ids(self, text: str, special: bool = False) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])

    def _closing(self, prompt: Prompt) -> tuple[str, str]:
        """What follows the message, and the gap after that, which is a part of the answer."""
        closing = self._tail + prompt.lead if self.causal else ""
        anchor = closing.rstrip(self._loose)
        needs_space = anchor == closing and prompt.lead and not closing.endswith("\n")
        return anchor, " " if needs_space else closing[len(anchor) :]

    def _wholes(self, prompts: Sequence[Prompt]) -> list[list[Any]]:
        # A template has its own start token.
        options = {"add_special_tokens": not self.chat, "return_attention_mask": False}
        messages = as_text(self.tokenizer, [each.message for each in prompts])
        closings = [self._closing(each)[0] for each in prompts]
        pages = [self._head + a + b for a, b in zip(messages, closings, strict=True)]
        return list(self.tokenizer(pages, verbose=False, **options)["input_ids"])

    def prompts(self, prompts: Sequence[Prompt], room: int) -> list[tuple[list[int], bool]]:
        """`prompt` for many, tokenized together."""
        limit = self.context - (room if self.causal else 0)
        return [
            (ids, False) if len(ids) <= limit else self.prompt(each, room)
            for each, ids in zip(prompts, self._wholes(prompts), strict=True)
        ]

    def prompt(self, prompt: Prompt, room: int) -> tuple[list[int], bool]:
        """The ids, leaving `room` tokens for the answer, and whether the text was cut to fit."""
        limit = self.context - (room if self.causal else 0)
        fitted = prompt
        while len(ids := self._wholes([fitted])[0]) > limit:
            if not fitted.text:
                raise UserError(
                    f"The prompt takes {len(ids):,} tokens without its text, and the model has "
                    f"room for {limit:,}: shorten the target or the instructions."
                )
            tokens = len(self._ids(fitted.text))
            kept = max(0.0, 1 - (len(ids) - limit) / max(tokens, 1))
            fitted = replace(fitted, text=fitted.text[: int(len(fitted.text) * kept)])
        return ids, fitted is not prompt

    def shared(self, prompt: Prompt) -> list[int]:
        """The ids that every prompt with the same `before` is expected to start with."""
        return self._ids(self._head + prompt.before, special=not self.chat)[:-1]

    def options(self, prompt: Prompt, options: tuple[str, ...]) -> list[list[int]]:
        """Each option's ids as the continuation of this prompt."""
        if not self.causal:
            return [self.option("", "", option) for option in options]
        anchor, gap = self._closing(prompt)
        return [self.option(anchor, gap, option) for option in options]

    def _option(self, anchor: str, gap: str, option: str) -> list[int]:
        # Alone, an option would be tokenized as the start of a text, which can differ.
        return self._ids(anchor + gap + option)[len(self._ids(anchor)) :]


class PairEncoder(Encoder):
    """For a classifier of pairs, such as an entailment model: a prompt's message, and its lead.

    Each token is a tuple of all the model's inputs, since some want a segment id too.
    """

    def __init__(self, tokenizer: Any, config: Any, context: int) -> None:
        super().__init__(tokenizer, False, min(context, tokenizer.model_max_length))
        self._labels = {label.lower(): index for index, label in config.id2label.items()}
        if "not_entailment" in self._labels:  # a model with two labels, such as a zero-shot one
            self._labels.setdefault("contradiction", self._labels["not_entailment"])

    def _wholes(self, prompts: Sequence[Prompt]) -> list[list[Any]]:
        texts = as_text(self.tokenizer, [each.message for each in prompts])
        leads = as_text(self.tokenizer, [each.lead for each in prompts])
        pairs = self.tokenizer(texts, leads, verbose=False)
        inputs = zip(*(pairs[name] for name in self.tokenizer.model_input_names), strict=True)
        return [list(zip(*each, strict=True)) for each in inputs]

    def options(self, prompt: Prompt, options: tuple[str, ...]) -> list[list[int]]:
        """Each option's position among the model's labels."""
        if unknown := [option for option in options if option not in self._labels]:
            raise UserError(
                f"{self.tokenizer.name_or_path} only sorts pairs of texts into "
                f"{', '.join(self._labels)}, and cannot say {unknown[0]!r}: name another model."
            )
        return [[self._labels[option]] for option in options]
