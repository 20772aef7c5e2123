# A saturating dose response with multiplicative noise.
# ask: dose -> effect
mass := 50 + e_mass
dose := exp(0.01*mass + 0.6*e_dose)
blood := 60*dose/mass*exp(0.25*e_blood)
effect := 10*blood**2/(4 + blood**2) + (0.3 + 0.1*blood)*e_effect
e_mass ~ Gamma(5, 5)
e_dose, e_blood, e_effect ~ Normal(0, 1)
