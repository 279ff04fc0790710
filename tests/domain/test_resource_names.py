"""A near miss of a resource's name is told from another real resource."""

import pytest

from dashboard.domain.resource_names import ResourceNames

NEAR_MISSES = {
    "nvidia.com/gpu": "nvidia.com/gpus nvidia.com/GPU NVIDIA.com/gpu gpu GPUs nvidia/gpu "
    "nvidia.com.gpu nvidia.io/gpu nvida.com/gpu nvidai.com/gpu nvidia.com/gup nvidia.com/gppu "
    "requests.nvidia.com/gpu nvidia-gpu",
    "cpu": "cpus CPU cup limits.cpu",
    "memory": "Memory mem memroy memmory requests.memory",
    "pods": "pod",
    "ephemeral-storage": "ephemeral_storage ephemeralStorage",
    "amd.com/gpu": "amd.com/gpus amd/gpu",
    "nvidia.com/mig-1g.10gb": "nvidia.com/mig-1g.10GB nvidia.com/mig-1g-10gb mig-1g.10gb",
    "huawei.com/Ascend910": "huawei.com/ascend910",
}
REAL = (
    "nvidia.com/gpu nvidia.com/mig-1g.5gb nvidia.com/mig-1g.10gb.me nvidia.com/mig-1c.3g.20gb "
    "nvidia.com/gpu.shared nvidia.com/gpumem nvidia.com/gpucores nvidia.com/vgpu nvidia.com/pgpu "
    "nvidia.com/gpu-a100 nvidia.com/A100 nvidia.com/gpu0 amd.com/npu intel.com/gpu example.com/gpu "
    "huawei.com/Ascend910B huawei.com/Ascend910A hugepages-32Mi storage rdma/hca mthreads.com/vgpu "
    "volcano.sh/vgpu-number volcano.sh/gpu-memory deviceclass/gpu.nvidia.com"
)


@pytest.mark.parametrize("meant", NEAR_MISSES)
def test_a_near_miss_names_the_resource_that_was_meant(meant):
    found = {name: ResourceNames().meant_by(name) for name in NEAR_MISSES[meant].split()}

    assert found == dict.fromkeys(found, meant)


def test_real_resources_are_left_alone():
    assert list(filter(ResourceNames().meant_by, REAL.split())) == []
