"""headway run examples/soap.yaml --plugin examples/soap.py"""

from pytorch_optimizer import SOAP

from headway import optimizer


@optimizer
def soap(model, lr, momentum, weight_decay, precondition_frequency: int = 10):
    """Adam in the eigenbasis of Shampoo's preconditioner."""
    options = {"weight_decay": weight_decay, "precondition_frequency": precondition_frequency}
    return SOAP(model.parameters(), lr, betas=(momentum, 0.95), **options)
