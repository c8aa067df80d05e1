"""Federated averaging on Flower. Start with `fedavg.py`, which reads alone."""

from fedlib.federation.client import Site as Site
from fedlib.federation.client import build_client_app as build_client_app
from fedlib.federation.client_rules import Client, ClientRule
from fedlib.federation.client_rules import FedProx as FedProx
from fedlib.federation.compression import dequantise as dequantise
from fedlib.federation.compression import quantise as quantise
from fedlib.federation.fedavg import Update as Update
from fedlib.federation.fedavg import Weights as Weights
from fedlib.federation.fedavg import federated_averaging as federated_averaging
from fedlib.federation.fedavg import weighted_average as weighted_average
from fedlib.federation.grid import InProcessGrid
from fedlib.federation.head import HeadServer as HeadServer
from fedlib.federation.messages import Instructions as Instructions
from fedlib.federation.messages import load_weights as load_weights
from fedlib.federation.nodes import Nodes as Nodes
from fedlib.federation.parallel import ParallelGrid as ParallelGrid
from fedlib.federation.privacy import PrivateAverage as PrivateAverage
from fedlib.federation.privacy import epsilon_spent as epsilon_spent
from fedlib.federation.privacy import record_noise as record_noise
from fedlib.federation.scaffold import Scaffold as Scaffold
from fedlib.federation.server import Plan as Plan
from fedlib.federation.server import Server as Server
from fedlib.federation.server import ServerState as ServerState
from fedlib.federation.strategies import FlowerStrategy as FlowerStrategy
from fedlib.federation.strategies import stock_strategy as stock_strategy

__all__ = ["Client", "ClientRule", "InProcessGrid"]
