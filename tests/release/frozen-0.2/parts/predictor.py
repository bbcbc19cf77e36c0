"""Terms, a scorer and a pooling, as the manual of release 0.2 taught them."""

import csefe_pyro as cs


class Crowding(cs.Term):
    """Each item has its own taste for short rows."""

    def __init__(self):
        super().__init__()
        self.slope = cs.PerItem()

    def forward(self, batch):
        return self.slope.of_targets(batch) / (1 + batch.context_size)  # (targets,)


class BroadcastCrowding(Crowding):
    broadcasts = True


class Bounded(cs.Scorer):
    def forward(self, batch, rho, alpha):
        return batch.dot(rho, alpha).tanh()  # (targets, width)


class Best(cs.Pooling):
    def forward(self, scores, selection, batch):
        return scores.where(selection > 0, -1e9).amax(-1)  # (..., targets)
