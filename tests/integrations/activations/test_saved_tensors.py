"""Which tensors are compressed, and how well."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import bursts, coder, sites
from tests.integrations.activations.steps import assert_same_bits, save


def test_views_keep_their_strides_and_share_one_copy(compressing):
    x, seen = torch.randn(256, 256), []
    views = [x, x, x.t(), x[3:, ::2], x[5].expand(4, 256), x.view(torch.int16), x[:0], x[7, 7]]
    with compressing() as stats:
        loss = save(*views, seen=seen)
    loss.backward()
    assert stats.original_bytes == x.nbytes
    assert stats.resident_bytes + stats.offloaded_bytes < 0.87 * x.nbytes
    assert_same_bits(seen, views)
    assert [(t.stride(), t.storage_offset()) for t in seen] == [
        (t.stride(), t.storage_offset()) for t in views
    ]
    assert len({t.untyped_storage().data_ptr() for t in seen} - {x.data_ptr()}) == 1


def test_tensors_at_one_address_are_told_apart(monkeypatch):
    monkeypatch.setattr(bursts, "MAX_SAVES", 1)
    memory, seen, expected, losses = bytearray(65536), [], [], []
    with compress_activations() as stats:
        torch.frombuffer(memory, dtype=torch.float32).requires_grad_().sin()  # a parameter was here first
        for _ in range(3):
            expected.append(torch.randn(16384))
            losses.append(save(torch.frombuffer(memory, dtype=torch.float32).copy_(expected[-1]), seen=seen))
            save(nn.Parameter(torch.ones(1)))  # the next save compresses what has been let go
    for loss in losses:
        loss.backward()
    assert_same_bits(seen, expected)
    assert stats.original_bytes == 3 * 65536


def test_parameters_and_buffers_are_left_alone():
    class Owner(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(256, 256))
            self.frozen = nn.Parameter(torch.randn(256, 256), requires_grad=False)
            self.table = nn.Buffer(torch.randn(256, 256))

        def forward(self, seen):
            return save(self.weight.detach()[1:], self.weight.t(), self.frozen.t(), self.table, seen=seen)

    model, loose, seen = Owner(), nn.Parameter(torch.randn(256, 256), requires_grad=False), []
    with compress_activations() as stats:
        loss = model(seen)
        other = save(loose.t())
    (loss + other).backward()
    assert stats.original_bytes == stats.resident_bytes == 0
    owners = [model.weight, model.weight, model.frozen, model.table]
    assert [t.untyped_storage().data_ptr() for t in seen] == [t.data_ptr() for t in owners]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(100),
        lambda: torch.randint(0, 256, (65536,), dtype=torch.uint8),
        lambda: torch.randn(65536, dtype=torch.complex64).conj(),
        lambda: torch.randn(100, 8192)[3],
    ],
    ids=["small", "random", "lazy conjugate", "batch of a data set"],
)
def test_what_cannot_gain_is_passed_through(make):
    x, seen = make(), []
    with compress_activations() as stats:
        loss = save(x, seen=seen)
    loss.backward()
    assert stats.resident_bytes == stats.original_bytes == x.untyped_storage().nbytes()
    assert seen[0].data_ptr() == x.data_ptr()
    assert_same_bits(seen, [x])


def test_sparse_tensors_are_passed_through():
    matrix, x = torch.eye(256).to_sparse(), torch.randn(256, 256, requires_grad=True)
    with compress_activations():
        loss = torch.sparse.mm(matrix, x).square().sum()
    assert torch.equal(torch.autograd.grad(loss, x)[0], 2 * x)


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: torch.randn(32767).bfloat16(), 0.7),
        (lambda: torch.randn(65537).bfloat16(), 0.7),
        (lambda: torch.randn(65536).bfloat16().float(), 0.35),
        (lambda: torch.randn(65536).relu(), 0.5),
        (lambda: torch.rand(65536) < 0.1, 0.15),
        (lambda: torch.randint(0, 100, (65536,)), 0.15),
    ],
    ids=["short", "ragged", "widened", "half zeros", "mask", "indices"],
)
def test_what_the_operator_refuses_or_codes_badly_still_shrinks(make, share):
    with compress_activations() as stats:
        loss = save(make())
    loss.backward()
    assert stats.resident_bytes < share * stats.original_bytes


def test_each_site_keeps_its_pdf_and_refreshes_it(tmp_path, monkeypatch):
    class TwoSites(nn.Module):
        def forward(self, scale):
            return save(torch.randn(65536).bfloat16() * scale, torch.randn(65536).bfloat16() * 1e-9)

    counted, model = [], TwoSites()

    def encode(self, flat, pdf, recount, plain=coder.Coder.encode_operator):
        counted.append(recount)
        return plain(self, flat, pdf, recount)

    def run(scale):
        counted.clear()
        with compress_activations(tmp_path) as stats:
            loss = model(scale)
        loss.backward()
        return sum(counted), stats.resident_bytes / stats.original_bytes

    monkeypatch.setattr(coder.Coder, "encode_operator", encode)
    monkeypatch.setattr(sites, "REFRESH_EVERY", 4)
    recounts, shares = zip(*(run(1) for _ in range(5)), strict=True)
    assert recounts == (2, 0, 0, 0, 2)
    assert max(shares) < 0.19
    stale, fresh = run(1e9), run(1e9)
    assert (stale[0], fresh[0]) == (0, 1)
    assert fresh[1] < 0.19 < stale[1]


def test_tensors_without_memory_are_passed_through():
    x = torch.randn(65536, requires_grad=True)

    def run(context):
        with context, forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            tangent = forward_ad.unpack_dual(dual * x.sin()).tangent  # the sine's is a zero tensor
            torch.empty(65536, device="meta", requires_grad=True).exp()
        return torch.autograd.grad(tangent.sum(), x)

    assert_same_bits(run(compress_activations()), run(nullcontext()))
