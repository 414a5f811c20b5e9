"""The design API: all that a scheduler, a pipeline or a whole design needs, and all that the built-in ones use."""

from tilesim.designs.epilogue import Epilogue, TileResult
from tilesim.designs.kernel import Kernel
from tilesim.designs.operands import OperandConsumer, OperandProducer, OperandRing
from tilesim.designs.parts import Pipeline, Scheduler, Worker
from tilesim.designs.pipelines.hopper import Cooperative, CooperativeConsumer, PingPong, PingPongConsumer
from tilesim.designs.pipelines.tmem import EpilogueWorker, MmaWorker, Tmem
from tilesim.designs.pipelines.triton import Triton, TritonWorker
from tilesim.designs.queue import QueueProducer, TileQueue
from tilesim.designs.reduction import ParallelReduction, Reduction
from tilesim.designs.ring import RingState
from tilesim.designs.sharing import WorkSharing
from tilesim.errors import NotApplicable
from tilesim.machine.accesses import Add, Fence, Read, ReadAll, Write
from tilesim.machine.atomics import AtomicAdd, AtomicCas, Poll, SetFlag, SpinUntil
from tilesim.machine.barriers import Arrive, ArriveDrop, Expect, Init, Wait
from tilesim.machine.clc import RESPONSE_BYTES, TryCancel
from tilesim.machine.control import Compute, Require, Skip
from tilesim.machine.copies import Load, Send, Store, StoreDirect
from tilesim.machine.dependence import GridWait, LaunchDependents
from tilesim.machine.descriptors import SetDescriptor
from tilesim.machine.groups import MmaWait, StoreWait
from tilesim.machine.instructions import Instructions, Issue
from tilesim.machine.launch import ALL_RESIDENT, IN_ORDER, Assumption
from tilesim.machine.named_barriers import ClusterArrive, ClusterSync, ClusterWait, Signal, Sync
from tilesim.machine.op import Op
from tilesim.machine.peeks import TestWait
from tilesim.machine.repeat import Repeat
from tilesim.machine.state import Cta, Program
from tilesim.machine.tensor import Commit, Mma, ReadAcc
from tilesim.machine.tmem import AllocTmem, FreeTmem
from tilesim.machine.values import Block, Response, Sum
from tilesim.machine.workspace import FullStoreWait, LoadWorkspace, StoreWorkspace
from tilesim.work.partition import plan_stream_k, split_range
from tilesim.work.tiles import Tile, TileSpace, Work

__all__ = [
    "ALL_RESIDENT", "IN_ORDER", "RESPONSE_BYTES", "Add", "AllocTmem", "Arrive", "ArriveDrop", "Assumption", "AtomicAdd",
    "AtomicCas", "Block", "ClusterArrive", "ClusterSync", "ClusterWait", "Commit", "Compute", "Cooperative",
    "CooperativeConsumer", "Cta", "Epilogue", "EpilogueWorker", "Expect", "Fence", "FreeTmem", "FullStoreWait",
    "GridWait", "Init", "Instructions", "Issue", "Kernel", "LaunchDependents", "Load", "LoadWorkspace", "Mma",
    "MmaWait", "MmaWorker", "NotApplicable", "Op", "OperandConsumer", "OperandProducer", "OperandRing",
    "ParallelReduction", "PingPong", "PingPongConsumer", "Pipeline", "Poll", "Program", "QueueProducer", "Read",
    "ReadAcc", "ReadAll", "Reduction", "Repeat", "Require", "Response", "RingState", "Scheduler", "Send",
    "SetDescriptor", "SetFlag", "Signal", "Skip", "SpinUntil", "Store", "StoreDirect", "StoreWait", "StoreWorkspace",
    "Sum", "Sync", "TestWait", "Tile", "TileQueue", "TileResult", "TileSpace", "Tmem", "Triton", "TritonWorker",
    "TryCancel", "Wait", "Work", "WorkSharing", "Worker", "Write", "plan_stream_k", "split_range",
]  # fmt: skip
