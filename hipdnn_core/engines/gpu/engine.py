from ..reference.engine import ReferenceEngine


class GpuEngine(ReferenceEngine):
    name = "TRITON_ENGINE"

    def serves(self, device):
        return False
