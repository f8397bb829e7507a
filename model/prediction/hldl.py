"""HLDL: Ren et al., "Hierarchical Label Distribution Learning for Disease Prediction", 2024, doi:10.3233/SHTI231066.

Shapes: B cases, M nodes that the histories mention, and N nodes of all three levels, chapters first.
The lines under `shortcut`, `recurrence` and `cross_entropy` are our additions, which `PUBLISHED` turns off.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from model.bags import Bags
from model.prediction.history import CONTEXT, DATED_CONTEXT, Batch
from model.prediction.recurrence import Recurrence
from model.prediction.settings import PredictorSettings

CLOSED = -1e4  # the logit of a node that cannot be the answer


class Tree(NamedTuple):
    sizes: list[int]  # nodes at each level
    parent: Tensor  # N, and a node with none is its own
    closed: Tensor  # systems x N: CLOSED for a node that is no answer there unless the history mentions it, else 0
    alike: Tensor  # N, the node whose weights it uses: itself, or the first of its level's spare nodes


class Output(NamedTuple):
    log_p: Tensor  # B x N, the local heads
    logit_g: Tensor  # B x N, the global head


class HLDL(nn.Module):
    parent: Tensor
    closed: Tensor
    alike: Tensor
    prior: Tensor

    def __init__(self, tokens: int, tree: Tree, settings: PredictorSettings) -> None:
        super().__init__()
        self.sizes, self.settings = tree.sizes, settings
        for name in ("parent", "closed", "alike"):
            self.register_buffer(name, getattr(tree, name), persistent=False)
        x, h, n = settings.embedding, settings.width, sum(tree.sizes)
        self.embedding = nn.Parameter(0.05 * torch.randn(tokens, x))
        self.context = nn.Parameter(torch.zeros(DATED_CONTEXT if settings.gaps else CONTEXT, x))
        self.W = nn.ModuleList([nn.Linear(x, h), nn.Linear(h + x, h), nn.Linear(h + x, h)])
        self.U = nn.ModuleList(nn.Linear(h, h) for _ in tree.sizes)
        self.V = nn.ModuleList(nn.Linear(h, size) for size in tree.sizes)
        self.W_g = nn.Linear(h, n)
        # With heads of zero, an untrained network answers with the prior: each node's frequency, for p and for g.
        self.register_buffer("prior", torch.zeros(2, n))
        for head in (*self.V, self.W_g):
            for weight in head.parameters():
                nn.init.zeros_(weight)
        self.recurrence = Recurrence(n, settings)

    def forward(self, batch: Batch) -> Output:
        x = torch.addmm(self.embed(batch.tokens), batch.context, self.context)  # B x embedding

        h, local = x, []
        skip = x if self.settings.shortcut else 0
        for k, (W, U, V) in enumerate(zip(self.W, self.U, self.V, strict=True)):
            h = W(torch.cat([h, x], 1) if k else x).relu()  # h_k = relu(W_k [h_(k-1), x])
            local.append(V(self.drop(U(h).relu() + skip)))  # p_k = softmax(V_k relu(U_k h_k))
        heads = torch.cat([*local, self.W_g(self.drop(h))], 1).view(len(x), 2, -1)  # g = sigmoid(W_g h_3)

        logits = (heads + self.prior).add_(self.closed.index_select(0, batch.system).unsqueeze(1))  # B x 2 x N
        if self.settings.recurrence:
            alike = self.alike.take(batch.nodes)
            # Plain indexing would add up its gradients in whatever order the threads came.
            found = heads.mT.flatten(0, 1).index_select(0, alike.add(batch.cases, alpha=len(self.alike)))
            prior = self.prior.index_select(1, alike).T
            logits[batch.cases, :, batch.nodes] = self.recurrence(batch, alike, found, prior)
        p, g = logits.unbind(1)
        return Output(torch.cat([level.log_softmax(1) for level in torch.split(p, self.sizes, 1)], 1), g)

    def embed(self, tokens: Bags) -> Tensor:
        return tokens.times(self.embedding, self.settings.dropout if self.training else 0)

    def drop(self, values: Tensor) -> Tensor:
        return F.dropout(values, self.settings.dropout) if self.training else values

    def degrees(self, output: Output) -> Tensor:
        """rho * [p_1, p_2, p_3] + (1 - rho) * g, with each level scaled to sum to 1."""
        rho, p = self.settings.rho, output.log_p.exp()
        if rho == 1:
            return p
        mixed = rho * p + (1 - rho) * output.logit_g.sigmoid()
        return torch.cat([level / level.sum(1, keepdim=True) for level in torch.split(mixed, self.sizes, 1)], 1)

    def loss(self, output: Output, d: Tensor) -> Tensor:
        """KL(d|g) + |g - u|^2 + tau * (KL(d|p) + sum of p_node * (1 - p_ancestor)), less the entropy of d."""
        log_p, logit_g = output
        d = d.masked_fill(logit_g < CLOSED / 2, 0)
        u = d.sign()
        if self.settings.cross_entropy:
            global_loss = F.binary_cross_entropy_with_logits(logit_g, u, reduction="sum")
        else:
            global_loss = -(d * F.logsigmoid(logit_g)).sum() + (logit_g.sigmoid() - u).square().sum()
        local_loss = -(d * log_p).sum()
        if self.settings.hierarchy_loss:
            p, blocks, categories = log_p.exp(), self.sizes[0], self.sizes[0] + self.sizes[1]
            for first, ancestor in ((blocks, self.parent), (categories, self.parent[self.parent])):
                local_loss = local_loss + (p[:, first:] * (1 - p.index_select(1, ancestor[first:]))).sum()
        return (global_loss + self.settings.tau * local_loss) / len(d)
