"""Rehearsals of outages: the simulator, the drills, the demo and their report."""
