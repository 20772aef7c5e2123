# Noise with two sharp modes.
# ask: T -> Y
C := e_C
T := 0.7*C + e_T
Y := 1.5*tanh(T) + 0.5*C + 4*e_side - 2 + 0.3*e_Y
e_C, e_T, e_Y ~ Normal(0, 1)
e_side ~ Bernoulli(0.5)
