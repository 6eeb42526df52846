"""Reading an HL7 v2 ADT message, and writing its acknowledgement. No rejection quotes the message."""

from rop_worker.pipeline.receive.adt.fields import Fault, Rejected
from rop_worker.pipeline.receive.adt.message import Message

__all__ = ["Fault", "Message", "Rejected"]
