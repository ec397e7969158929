"""The chunked form of the recurrence, which turns it into GEMMs.

A row is one update. Within a chunk, let G be the running sum of ln(alpha), b the erase key (beta * k), x the written
value (beta * v, or w * v), and S the state that the chunk starts from:

    A[i, j] = sum(b[i] k[j] exp(G[i] - G[j]))  for j < i        T = (I + A)^-1
    P[i, j] = sum(q[i] k[j] exp(G[i] - G[j]))  for j <= i       U = T (X - (B exp(G)) S^T)
    O = (Q exp(G)) S^T + P U                                    S' = S exp(G[last]) + U^T (K exp(G[last] - G))

`prepare` has T and P T for all chunks at once, the scans carry S or its gradient, and `gradients` is parallel again.
Every exponent is a sum of gates over a span of rows, so nothing is divided by a cumulative decay.
"""
