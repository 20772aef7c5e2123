# Noise with three uneven modes, and a scale that varies.
# ask: T -> Y
C := e_C
T := C + e_T
Y := T - 0.4*T*C + exp(0.2*T)*(2.5*e_up - 2.5*e_down + 0.4*e_Y)
e_C, e_T, e_Y ~ Normal(0, 1)
e_up ~ Bernoulli(0.3)
e_down ~ Bernoulli(0.2)
