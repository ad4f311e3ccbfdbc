import ca.uhn.fhir.context.FhirContext;
import ca.uhn.fhir.context.support.DefaultProfileValidationSupport;
import ca.uhn.fhir.validation.ResultSeverityEnum;
import java.nio.file.Files;
import java.nio.file.Path;
import org.hl7.fhir.common.hapi.validation.support.CommonCodeSystemsTerminologyService;
import org.hl7.fhir.common.hapi.validation.support.InMemoryTerminologyServerValidationSupport;
import org.hl7.fhir.common.hapi.validation.support.ValidationSupportChain;
import org.hl7.fhir.common.hapi.validation.validator.FhirInstanceValidator;

/** Validates each line of an NDJSON file as FHIR R4, offline. Prints each error as: line index, tab, message. */
public class ValidateFhir {
    public static void main(String[] arguments) throws Exception {
        var context = FhirContext.forR4();
        var support = new ValidationSupportChain(
                new DefaultProfileValidationSupport(context),
                new InMemoryTerminologyServerValidationSupport(context),
                new CommonCodeSystemsTerminologyService(context));
        var validator = context.newValidator().registerValidatorModule(new FhirInstanceValidator(support));
        var lines = Files.readAllLines(Path.of(arguments[0]));
        for (int index = 0; index < lines.size(); index++) {
            for (var message : validator.validateWithResult(lines.get(index)).getMessages()) {
                if (message.getSeverity().ordinal() >= ResultSeverityEnum.ERROR.ordinal()) {
                    var text = message.getLocationString() + ": " + message.getMessage();
                    System.out.println(index + "\t" + text.replaceAll("\\s+", " "));
                }
            }
        }
    }
}
