"""What a fit process needs to know to use the cluster."""

from pydantic import BaseModel


class ClusterOrder(BaseModel):
    url: str
    least_cells: int
    patience_seconds: float
    """For the scheduler to answer, and for a first worker."""
    files: str
    folder: str
    """Of `ShardFiles`."""
