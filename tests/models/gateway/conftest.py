from gateway_rig import open_gateway

__all__ = ["open_gateway"]
