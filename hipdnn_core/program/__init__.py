"""The life of a graph, which all three ways in share: validate, rank engines, build plans, bind, launch."""
