"""Pretraining as a dose: the study that chapter 15 opens with."""
