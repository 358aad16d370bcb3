"""Reads what a simulated vendor has recorded."""


def requests_to(vendor, modality):
    return [request for request in vendor.requests if request.modality == modality]
