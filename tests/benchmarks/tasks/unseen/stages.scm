# An ordered mediator.
# ask: T -> Y
C := e_C
T := 0.4*C + e_T
S := 1.0*(T - 0.5*C + e_S > -1) + (T - 0.5*C + e_S > 0.3) + (T - 0.5*C + e_S > 1.5)
Y := 0.3*S**2 + 0.7*T + C*tanh(T) + 0.7*e_Y
e_C, e_T, e_S, e_Y ~ Normal(0, 1)
