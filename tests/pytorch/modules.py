import torch
from torch import nn
from torch.utils import _pytree as pytree

import tensorkiln
from tensorkiln.frontends.pytorch.tensors import array_of
from tests.support import assert_close


class Calling(nn.Module):
    """`function` gets the members first."""

    def __init__(self, function, *members):
        super().__init__()
        self.function, self.members = function, nn.ModuleList(members)
        self.eval()

    def forward(self, *inputs):
        return self.function(*self.members, *inputs)


def agree(model, module, *inputs, tolerance=1e-4):
    expected = (array_of(x) for x in pytree.tree_leaves(module(*inputs)))
    assert_close(model(*inputs).values(), expected, tolerance)


def check(function, example, *others, axes=None, members=()):
    """`axes` has the open ones of each input."""
    module = Calling(function, *members)
    graph = tensorkiln.from_torch(module, example, dynamic_shapes=axes and [tuple(axes)])
    model = tensorkiln.compile(graph)
    for inputs in (example, *others):
        agree(model, module, *inputs)
    return model


def small_cnn():
    def forward(stem, block, head, image):
        x = stem(image)
        x += block(x.clone())
        return head(x)

    model = Calling(
        forward,
        nn.Sequential(
            nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        ),
        nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True)),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 10)),
    )
    model.train()(torch.randn(4, 3, 40, 40) * 3 + 1)
    return model.eval()
