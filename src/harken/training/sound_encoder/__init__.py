"""Distilling the sound encoder from two AudioSet models and labelled clips."""
