import pytest
import torch

import hans

pytestmark = pytest.mark.usefixtures("torch_operators")


def test_tensors_on_a_gpu_are_patched_in_place():
    old = torch.randn(40, 50, generator=torch.Generator().manual_seed(0)).mul(0.02).bfloat16()
    new = (old.float() + 1e-5).bfloat16()
    live, on_host = old.to("cuda"), old.clone()
    patch = hans.make_patch({"a": new.to("cuda"), "b": new}, {"a": live, "b": on_host})
    hans.apply_patch({"a": live, "b": on_host}, patch)
    assert torch.equal(live.cpu(), new)
    assert torch.equal(on_host, new)
    with pytest.raises(hans.MismatchError, match="already"):
        hans.apply_patch({"a": live, "b": on_host}, patch)
