"""What Transformers and PEFT make of the orders of chats.py. No token here comes from Scull."""

from functools import partial

import torch
from chats import messages_of
from transformers import AutoModelForCausalLM

FORMAT = "Order: {prompt}\nReceipt: {completion}"  # for a model with no chat template


def loaded(name):
    model, report = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model


class Peer:
    """A model with its dropout off, on tokens that Transformers makes from whole texts."""

    def __init__(self, model, tokenizer):
        self.model, self.tokenizer = model.eval(), tokenizer

    def tokens(self, order):
        """Those of the prompt, and of the whole sample."""
        end = self.tokenizer.eos_token
        if self.tokenizer.chat_template:
            render = partial(self.tokenizer.apply_chat_template, tokenize=False)
            prompt = render(messages_of(order)[:1], add_generation_prompt=True)
            whole = render(messages_of(order)).rpartition(end)[0] + end
        else:
            prompt = FORMAT.format(prompt=order["prompt"], completion="")
            whole = FORMAT.format(**order) + end
        return [self.tokenizer(text).input_ids for text in (prompt.rstrip(" "), whole)]

    def loss(self, orders):
        samples = [self.tokens(order) for order in orders]
        ids = torch.zeros(len(samples), max(len(whole) for _, whole in samples), dtype=torch.long)
        labels, mask = torch.full_like(ids, -100), torch.zeros_like(ids)
        for row, (prompt, whole) in enumerate(samples):
            ids[row, : len(whole)], mask[row, : len(whole)] = torch.tensor(whole), 1
            labels[row, len(prompt) : len(whole)] = torch.tensor(whole[len(prompt) :])
        return self.model(input_ids=ids, attention_mask=mask, labels=labels).loss

    def train(self, orders, batch_size, learning_rate, is_sgd=False):
        """The losses of one epoch: of plain SGD, or of clipped AdamW on a cosine schedule."""
        weights = [p for p in self.model.parameters() if p.requires_grad]
        kind = torch.optim.SGD if is_sgd else torch.optim.AdamW
        optimizer = kind(weights, learning_rate, weight_decay=0)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(orders) // batch_size)
        losses = []
        for start in range(0, len(orders), batch_size):
            loss = self.loss(orders[start : start + batch_size])
            loss.backward()
            if not is_sgd:
                torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.step()
            if not is_sgd:
                schedule.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    @torch.no_grad()
    def score(self, orders):
        return self.loss(orders).item()

    @torch.no_grad()
    def logits(self, ids):
        return self.model(torch.tensor([ids])).logits.numpy().ravel()

    def greedy(self, order, most):
        prompt = torch.tensor([self.tokens(order)[0]])
        how = {"attention_mask": torch.ones_like(prompt), "do_sample": False}
        whole = self.model.generate(input_ids=prompt, max_new_tokens=most, **how)
        return whole[0, prompt.shape[1] :].tolist()
